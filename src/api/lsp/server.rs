//! The conversation with an editor: its start and end, and which message goes where.

use std::time::Duration;

use gen_lsp_types::{self as lsp, LspNotificationMethod as Notified, LspRequestMethod as Asked};
use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::answers::{Answers, Markup};
use super::paths::path_of;
use super::workspace::Workspace;

/// Files are checked once the editor has been quiet for so long, so that a burst of edits costs one check.
const PAUSE: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Starting,
    Running,
    ShutDown,
}

pub struct Server {
    connection: Connection,
    phase: Phase,
    /// The editor's capabilities.
    client: Value,
    workspace: Workspace,
    requests_sent: i32,
}

type Outcome = Result<Value, (ErrorCode, String)>;

impl Server {
    pub fn new(connection: Connection) -> Server {
        let workspace = Workspace::default();
        Server { connection, phase: Phase::Starting, client: Value::Null, workspace, requests_sent: 0 }
    }

    /// Whether the editor asked for a shutdown before it left.
    pub fn run(mut self) -> bool {
        while let Some(message) = self.next_message() {
            match message {
                Message::Request(Request { id, method, params }) => match self.answer(&method, params) {
                    Ok(result) => self.send(Response::new_ok(id, result)),
                    Err((code, message)) => self.send(Response::new_err(id, code as i32, message)),
                },
                Message::Notification(Notification { method, .. }) if method == Notified::Exit.as_str() => break,
                Message::Notification(Notification { method, params }) if self.phase == Phase::Running => {
                    if let Err(fault) = self.take_note(&method, params) {
                        let message = format!("cannot read `{method}`: {fault}");
                        self.notify::<lsp::LogMessageNotification>(lsp::LogMessageParams::new(
                            lsp::MessageType::Error,
                            message,
                        ));
                    }
                }
                Message::Notification(_) | Message::Response(_) => {}
            }
        }
        self.phase == Phase::ShutDown
    }

    /// Works on the open files while it waits.
    fn next_message(&mut self) -> Option<Message> {
        while self.phase == Phase::Running && self.workspace.has_work() {
            match self.connection.receiver.recv_timeout(PAUSE) {
                Err(fault) if fault.is_timeout() => self.work_a_little(),
                received => return received.ok(),
            }
        }
        self.connection.receiver.recv().ok()
    }

    fn work_a_little(&mut self) {
        if let Some(uri) = self.workspace.unreported() {
            if let Some(diagnostics) = self.answers(&uri).map(|answers| answers.diagnostics()) {
                self.notify::<lsp::PublishDiagnosticsNotification>(diagnostics);
            }
            self.workspace.mark_reported(&uri);
        } else if self.workspace.refine() {
            self.refresh_hints();
        }
    }

    fn answer(&mut self, method: &str, params: Value) -> Outcome {
        match (self.phase, Asked::from(method)) {
            (Phase::Starting, Asked::Initialize) => Ok(self.initialize(&params)),
            (Phase::Starting, _) => Err((ErrorCode::ServerNotInitialized, "send `initialize` first".into())),
            (Phase::ShutDown, _) => Err((ErrorCode::InvalidRequest, "the server has shut down".into())),
            (_, Asked::Initialize) => Err((ErrorCode::InvalidRequest, "the server is running already".into())),
            (_, Asked::Shutdown) => {
                self.phase = Phase::ShutDown;
                Ok(Value::Null)
            }
            (_, Asked::TextDocumentHover) => {
                let lsp::TextDocumentPositionParams { text_document, position } = read(params)?;
                let markup = self.markup("/textDocument/hover/contentFormat");
                Ok(json!(self.answers(&text_document.uri).and_then(|answers| answers.hover(position, markup))))
            }
            (_, Asked::TextDocumentCompletion) => {
                let lsp::TextDocumentPositionParams { text_document, position } = read(params)?;
                let markup = self.markup("/textDocument/completion/completionItem/documentationFormat");
                Ok(json!(self.answers(&text_document.uri).map(|answers| answers.completions(position, markup))))
            }
            (_, Asked::TextDocumentDefinition) => {
                let lsp::TextDocumentPositionParams { text_document, position } = read(params)?;
                let found = self.answers(&text_document.uri).and_then(|answers| answers.definition(position));
                Ok(json!(found.transpose().map_err(|fault| (ErrorCode::RequestFailed, fault.to_string()))?))
            }
            (_, Asked::TextDocumentInlayHint) => {
                let lsp::InlayHintParams { text_document, range, .. } = read(params)?;
                Ok(json!(self.answers(&text_document.uri).map(|answers| answers.inlay_hints(range))))
            }
            (_, Asked::TextDocumentFormatting) => {
                let lsp::DocumentFormattingParams { text_document, .. } = read(params)?;
                Ok(json!(self.answers(&text_document.uri).and_then(|answers| answers.formatting())))
            }
            _ => Err((ErrorCode::MethodNotFound, format!("discoc does not answer `{method}`"))),
        }
    }

    /// It reads only what it needs, so that no editor is turned away for the rest.
    fn initialize(&mut self, params: &Value) -> Value {
        self.phase = Phase::Running;
        self.client = params["capabilities"].clone();
        let root = params["workspaceFolders"][0]["uri"].as_str().or(params["rootUri"].as_str());
        self.workspace.root = root.and_then(path_of).unwrap_or_default();
        self.workspace.configure(&params["initializationOptions"]);
        json!({
            "serverInfo": {"name": "discoc", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {
                "textDocumentSync": {"openClose": true, "change": lsp::TextDocumentSyncKind::Full, "save": true},
                "hoverProvider": true,
                "completionProvider": {},
                "definitionProvider": true,
                "inlayHintProvider": true,
                "documentFormattingProvider": true,
            },
        })
    }

    fn take_note(&mut self, method: &str, params: Value) -> serde_json::Result<()> {
        match Notified::from(method) {
            Notified::Initialized => self.watch_files(),
            Notified::TextDocumentDidOpen => {
                let lsp::DidOpenTextDocumentParams { text_document } = serde_json::from_value(params)?;
                self.edit(text_document.uri, text_document.version, text_document.text);
            }
            Notified::TextDocumentDidChange => {
                let lsp::DidChangeTextDocumentParams { text_document, mut content_changes } =
                    serde_json::from_value(params)?;
                if let Some(lsp::TextDocumentContentChangeEvent::TextDocumentContentChangeWholeDocument(whole)) =
                    content_changes.pop()
                {
                    self.edit(text_document.text_document_identifier.uri, text_document.version, whole.text);
                }
            }
            Notified::TextDocumentDidClose => {
                let lsp::DidCloseTextDocumentParams { text_document } = serde_json::from_value(params)?;
                if self.workspace.close(&text_document.uri) {
                    self.refresh_hints();
                }
                let none = lsp::PublishDiagnosticsParams { uri: text_document.uri, version: None, diagnostics: vec![] };
                self.notify::<lsp::PublishDiagnosticsNotification>(none);
            }
            Notified::WorkspaceDidChangeConfiguration => {
                self.workspace.configure(&params["settings"]);
                self.refresh_hints();
            }
            Notified::TextDocumentDidSave | Notified::WorkspaceDidChangeWatchedFiles => {
                self.workspace.read_disk_again();
                self.refresh_hints();
            }
            _ => {}
        }
        Ok(())
    }

    fn edit(&mut self, uri: lsp::Uri, version: i32, text: String) {
        if self.workspace.edit(uri, version, text) {
            self.refresh_hints();
        }
    }

    /// A used file may change while it is not open.
    fn watch_files(&mut self) {
        if self.client["workspace"]["didChangeWatchedFiles"]["dynamicRegistration"] == true {
            let registration = json!({
                "id": "specs",
                "method": Notified::WorkspaceDidChangeWatchedFiles,
                "registerOptions": {"watchers": [{"globPattern": "**/*.disco"}]},
            });
            self.request(Asked::ClientRegisterCapability, json!({"registrations": [registration]}));
        }
    }

    /// Editors ask again by themselves only for the file that was edited.
    fn refresh_hints(&mut self) {
        if self.client["workspace"]["inlayHint"]["refreshSupport"] == true {
            self.request(Asked::WorkspaceInlayHintRefresh, Value::Null);
        }
    }

    fn answers(&mut self, uri: &lsp::Uri) -> Option<Answers<'_>> {
        self.workspace.analyse(uri);
        Answers::new(&self.workspace, uri)
    }

    fn markup(&self, capability: &str) -> Markup {
        let formats = self.client.pointer(capability).and_then(Value::as_array);
        if formats.is_some_and(|formats| formats.contains(&"markdown".into())) {
            Markup::Markdown
        } else {
            Markup::Plain
        }
    }

    fn request(&mut self, method: Asked, params: Value) {
        self.requests_sent = self.requests_sent.wrapping_add(1);
        self.send(Request::new(self.requests_sent.into(), method.to_string(), params));
    }

    fn notify<N: lsp::Notification>(&self, params: N::Params) {
        self.send(Notification::new(N::METHOD.to_string(), params));
    }

    /// If the editor has gone, the transport says so when it ends.
    fn send(&self, message: impl Into<Message>) {
        _ = self.connection.sender.send(message.into());
    }
}

fn read<T: DeserializeOwned>(params: Value) -> Result<T, (ErrorCode, String)> {
    serde_json::from_value(params).map_err(|fault| (ErrorCode::InvalidParams, fault.to_string()))
}
