"""The language server under pytest-lsp, with the capabilities of real editors. It warns of any answer that they do not allow."""

import sys

import pytest
import pytest_lsp
from lsprotocol import types

pytestmark = [pytest.mark.asyncio, pytest.mark.filterwarnings("error::pytest_lsp.LspSpecificationWarning")]

TEXT = "// shape: --grid 32 --fields 2\noperator(θ) { /* 🌊 */ θ|>conv(4)|>relu|>conv(3) }\n"


@pytest_lsp.fixture(
    params=["neovim", "visual-studio-code"],
    config=pytest_lsp.ClientServerConfig(server_command=[sys.executable, "-m", "discoc", "lsp"]),
)
async def client(request, lsp_client: pytest_lsp.LanguageClient):
    lsp_client.feature(types.CLIENT_REGISTER_CAPABILITY)(lambda params: None)
    await lsp_client.initialize_session(types.InitializeParams(capabilities=pytest_lsp.client_capabilities(request.param)))
    yield
    await lsp_client.shutdown_session()


async def test_an_editing_session(client, tmp_path):
    file = types.TextDocumentIdentifier((tmp_path / "my spec.disco").as_uri())
    client.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(file.uri, "disco", 1, TEXT)))
    await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    (fault,) = client.diagnostics[file.uri]
    assert fault.range == types.Range(types.Position(1, 41), types.Position(1, 48))
    assert "returns 3 channels" in fault.message

    mended = types.TextDocumentContentChangeWholeDocument(TEXT.replace("(3)", "(2)"))
    client.text_document_did_change(types.DidChangeTextDocumentParams(types.VersionedTextDocumentIdentifier(2, file.uri), [mended]))
    await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    assert not client.diagnostics[file.uri]

    hover = await client.text_document_hover_async(types.HoverParams(file, types.Position(1, 27)))
    assert hover.contents.kind == types.MarkupKind.Markdown and "`conv [4, 2, 3]`" in hover.contents.value

    whole = types.Range(types.Position(0, 0), types.Position(2, 0))
    (hint,) = await client.text_document_inlay_hint_async(types.InlayHintParams(file, whole))
    assert hint.label == "θ: 48 values"

    offers = await client.text_document_completion_async(types.CompletionParams(file, types.Position(1, 31)))
    assert "kernel" in [offer.label for offer in offers]

    definition = await client.text_document_definition_async(types.DefinitionParams(file, types.Position(1, 36)))
    assert definition.uri.endswith("/std.layers.disco")

    (edit,) = await client.text_document_formatting_async(types.DocumentFormattingParams(file, types.FormattingOptions(4, True)))
    assert edit.new_text == " |> conv(4) |> relu |> "
