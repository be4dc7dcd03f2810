// Starts `discoc lsp` for .disco files.

const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = async () => {
  const settings = () => workspace.getConfiguration("discoc");
  client = new LanguageClient(
    "discoc",
    { command: settings().get("path"), args: ["lsp"] },
    {
      documentSelector: ["file", "untitled"].map((scheme) => ({ scheme, language: "disco" })),
      initializationOptions: () => ({ shape: settings().get("shape") }),
      synchronize: { configurationSection: "discoc" },
    },
  );
  await client.start();
};

exports.deactivate = () => (client?.isRunning() ? client.stop() : undefined);
