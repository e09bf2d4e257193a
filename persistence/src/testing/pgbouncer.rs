//! A PgBouncer that lives as long as a test.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Stdio};

use super::postgres::{PASSWORD, TestPostgres, spare_ports};

/// A pooler in front of a [`TestPostgres`], on a spare loopback port, stopped when dropped.
#[derive(Debug)]
pub struct TestPgBouncer {
    process: Child,
    port: u16,
}

impl TestPgBouncer {
    /// Starts it with more lines for its `[pgbouncer]` section. Blocks, and panics if it fails.
    pub fn start(server: &TestPostgres, settings: &str) -> Self {
        server.write("users", format!("\"oda\" \"{PASSWORD}\"\n"));
        let debian = Path::new("/usr/sbin/pgbouncer");
        let program = if debian.exists() { debian } else { Path::new("pgbouncer") };
        let mut log = Vec::new();
        for port in spare_ports() {
            let config = format!(
                "[databases]\npostgres = host=127.0.0.1 port={}\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = scram-sha-256\nauth_file = users\n{settings}\n",
                server.port()
            );
            let mut command = server.as_owner(program.into());
            command.arg(server.write(&format!("pgbouncer-{port}.ini"), config));
            let process = command.stderr(Stdio::piped()).spawn().expect("PgBouncer is installed");
            let mut pooler = Self { process, port };
            let mut output = BufReader::new(pooler.process.stderr.take().expect("it is piped"));
            let lines = output.by_ref().lines().map_while(Result::ok);
            if lines.inspect(|line| log.push(line.clone())).any(|it| it.contains("process up")) {
                std::thread::spawn(move || io::copy(&mut output, &mut io::sink()));
                return pooler;
            }
        }
        panic!("PgBouncer did not start: {}", log.join("\n"));
    }

    /// The URL of the database through this pooler, with the password.
    pub fn url(&self) -> String {
        format!("postgres://oda:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for TestPgBouncer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
