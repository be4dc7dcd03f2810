//! A small editor, which speaks the protocol to `discoc lsp`.

use std::collections::HashMap;
use std::io::BufReader;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use lsp_server::{Message, Notification, Request, Response, ResponseError};
use serde_json::{Value, json};
use url::Url;

use crate::common::Project;

/// Only so that a server that hangs fails its test.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Editor {
    pub project: Project,
    /// The methods that the server has called.
    pub requests: Vec<String>,
    server: Child,
    messages: Receiver<Message>,
    versions: HashMap<String, i32>,
    last_id: i32,
}

impl Editor {
    pub fn uninitialized() -> Editor {
        let project = Project::new();
        let mut command = project.process("lsp --stdio");
        command.env("DISCOC_CACHE", project.path("cache")).current_dir("/");
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(server.stdout.take().unwrap());
        let (sender, messages) = channel();
        std::thread::spawn(move || {
            while let Some(message) = Message::read(&mut output).unwrap() {
                _ = sender.send(message);
            }
        });
        Editor { project, requests: vec![], server, messages, versions: HashMap::new(), last_id: 0 }
    }

    pub fn new() -> Editor {
        Editor::with(json!({}), Value::Null)
    }

    pub fn with(capabilities: Value, options: Value) -> Editor {
        let mut editor = Editor::uninitialized();
        let root = editor.uri("");
        editor.ask(
            "initialize",
            json!({"capabilities": capabilities, "rootUri": root, "initializationOptions": options}),
        );
        editor.tell("initialized", json!({}));
        editor
    }

    /// Of a file in the project, unless `name` is a URI already.
    pub fn uri(&self, name: &str) -> String {
        if name.contains(':') { name.into() } else { Url::from_file_path(self.project.path(name)).unwrap().into() }
    }

    pub fn tell(&mut self, method: &str, params: Value) {
        self.send(Notification::new(method.into(), params).into());
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        self.try_ask(method, params).unwrap()
    }

    pub fn try_ask(&mut self, method: &str, params: Value) -> Result<Value, ResponseError> {
        self.last_id += 1;
        self.send(Request::new(self.last_id.into(), method.into(), params).into());
        loop {
            if let Message::Response(response) = self.receive() {
                assert_eq!(response.id, self.last_id.into());
                return response.response_result;
            }
        }
    }

    /// Opens or changes a file, and gives its diagnostics.
    pub fn write(&mut self, name: &str, text: &str) -> Vec<Value> {
        self.write_unchecked(name, text);
        self.next_diagnostics(name)
    }

    pub fn write_unchecked(&mut self, name: &str, text: &str) {
        let uri = self.uri(name);
        let version = *self.versions.entry(uri.clone()).and_modify(|version| *version += 1).or_insert(1);
        if version == 1 {
            let document = json!({"uri": uri, "languageId": "disco", "version": version, "text": text});
            self.tell("textDocument/didOpen", json!({"textDocument": document}));
        } else {
            let document = json!({"uri": uri, "version": version});
            self.tell("textDocument/didChange", json!({"textDocument": document, "contentChanges": [{"text": text}]}));
        }
    }

    pub fn close(&mut self, name: &str) {
        self.versions.remove(&self.uri(name));
        self.tell("textDocument/didClose", json!({"textDocument": {"uri": self.uri(name)}}));
    }

    /// Waits for those of the file's present version.
    pub fn next_diagnostics(&mut self, name: &str) -> Vec<Value> {
        let uri = self.uri(name);
        loop {
            if let Message::Notification(Notification { method, params }) = self.receive()
                && method == "textDocument/publishDiagnostics"
                && params["uri"] == uri
                && params["version"] == json!(self.versions.get(&uri))
            {
                return params["diagnostics"].as_array().unwrap().clone();
            }
        }
    }

    pub fn ask_at(&mut self, feature: &str, name: &str, position: Value) -> Value {
        let params = json!({"textDocument": {"uri": self.uri(name)}, "position": position});
        self.ask(&format!("textDocument/{feature}"), params)
    }

    /// Writes `marked` without its `‸`, and asks at that place.
    pub fn ask_at_mark(&mut self, feature: &str, name: &str, marked: &str) -> Value {
        self.write_unchecked(name, &marked.replace('‸', ""));
        self.ask_at(feature, name, end_of(marked.split_once('‸').unwrap().0))
    }

    pub fn hints(&mut self, name: &str) -> Value {
        let range = json!({"start": end_of(""), "end": {"line": 10_000, "character": 0}});
        self.ask("textDocument/inlayHint", json!({"textDocument": {"uri": self.uri(name)}, "range": range}))
    }

    pub fn format(&mut self, name: &str) -> Value {
        let options = json!({"tabSize": 4, "insertSpaces": true});
        self.ask("textDocument/formatting", json!({"textDocument": {"uri": self.uri(name)}, "options": options}))
    }

    /// The server's exit status, once its input has ended.
    pub fn leave(&mut self) -> Option<i32> {
        self.server.wait().unwrap().code()
    }

    fn send(&mut self, message: Message) {
        message.write(self.server.stdin.as_mut().unwrap()).unwrap();
    }

    fn receive(&mut self) -> Message {
        let message = self.messages.recv_timeout(PATIENCE).expect("the server should go on talking");
        if let Message::Request(request) = &message {
            self.requests.push(request.method.clone());
            self.send(Response::new_ok(request.id.clone(), ()).into());
        }
        message
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
    }
}

/// The position after `text`.
pub fn end_of(text: &str) -> Value {
    let text = text.replace("\r\n", "\n");
    let lines: Vec<_> = text.split(['\n', '\r']).collect();
    json!({"line": lines.len() - 1, "character": lines[lines.len() - 1].encode_utf16().count()})
}

/// The bytes of `text` that a range covers. Its ends must lie between characters of their lines.
pub fn covered(text: &str, range: &Value) -> std::ops::Range<usize> {
    let offset = |position: &Value| {
        let (mut line, mut units) = (0, 0);
        for (offset, c) in text.char_indices().chain([(text.len(), '\n')]) {
            if position["line"] == line && position["character"] == units {
                return offset;
            }
            match c {
                '\r' if text[offset..].starts_with("\r\n") => {}
                '\r' | '\n' => (line, units) = (line + 1, 0),
                _ => units += c.len_utf16(),
            }
        }
        panic!("{position} is no place in {text:?}")
    };
    offset(&range["start"])..offset(&range["end"])
}

pub fn edited(text: &str, edit: &Value) -> String {
    let mut text = text.to_owned();
    text.replace_range(covered(&text, &edit["range"]), edit["newText"].as_str().unwrap());
    text
}
