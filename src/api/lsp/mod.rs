//! `discoc lsp`: the Language Server Protocol over `lang::analysis`.

mod answers;
mod findings;
mod library;
mod paths;
mod positions;
mod problems;
mod server;
mod workspace;

use lsp_server::Connection;

use super::Runtime;
use crate::{Error, Result};
use server::Server;

impl Runtime<'_> {
    /// Serves an editor on standard input and output, until it says to exit. It fails if the editor leaves
    /// without asking for a shutdown first.
    pub fn serve_editor(&self) -> Result<()> {
        let (connection, threads) = Connection::stdio();
        let was_shut_down = Server::new(connection).run();
        threads.join().map_err(|fault| Error::Invalid(format!("cannot talk with the editor: {fault}")))?;
        was_shut_down
            .then_some(())
            .ok_or_else(|| Error::Invalid("the editor left without asking for a shutdown".into()))
    }
}
