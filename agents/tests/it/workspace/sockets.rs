//! Unix sockets in the sandbox. Every socket from outside is the test's own.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use oda_chat::Access;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::sandbox::{again_as_nobody, python, sandboxed};
use super::{Bench, assert_fails, assert_passes};

/// Whether the kernel has version 9 of Landlock, which tells a command's sockets from others.
async fn tells_sockets_apart() -> bool {
    let ask = python("import ctypes; print(ctypes.CDLL(None).syscall(444, 0, 0, 1))");
    Bench::new(Access::Full).run(&ask).await.unwrap().trim().parse::<i32>().unwrap() >= 9
}

fn serve_and_connect(address: &str) -> String {
    python(&format!(
        "s = socket(AF_UNIX); s.bind({address}); s.listen(); socket(AF_UNIX).connect({address})"
    ))
}

#[tokio::test]
#[ignore = "needs bubblewrap and Python"]
async fn a_command_uses_unix_sockets_of_its_own() {
    again_as_nobody("a_command_uses_unix_sockets_of_its_own");
    let mut bench = sandboxed(&[]).await;
    if !tells_sockets_apart().await {
        return assert_fails(bench.run(&serve_and_connect("'own'")).await, "not permitted");
    }
    let hidden = format!(r"'\0{}'", bench.root.display());
    let pool =
        "import multiprocessing as m; print(m.get_context('forkserver').Pool(2).map(abs, [-1]))";
    for network in [false, true] {
        bench.shell = bench.shell.network(network);
        for address in ["'own'", "'/tmp/own'", &hidden] {
            bench.run(&format!("{} && rm -f own", serve_and_connect(address))).await.unwrap();
        }
        bench.run(&python("a, b = socketpair(AF_UNIX, SOCK_DGRAM); a.send(b'a')")).await.unwrap();
        assert_eq!(bench.run(&python(pool)).await.unwrap(), "[1]\n");
    }
    let moves = python("import os; os.rename('a/f', 'b/f'); os.link('b/f', 'a/f')");
    bench
        .run(&format!("for d in . /tmp; do cd $d; mkdir a b; >a/f; {moves} || exit; done"))
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "needs bubblewrap and Python"]
async fn no_unix_socket_from_outside_is_in_reach() {
    let mut bench = sandboxed(&[("../granted/file", "")]).await;
    bench.shell = bench.shell.readable(bench.outside.join("granted"));
    let temporary = tempfile::tempdir().unwrap();
    let folders = [&bench.root, &bench.outside, &bench.outside.join("granted"), temporary.path()];
    let (mut streams, mut datagrams, mut attempts) = (Vec::new(), Vec::new(), Vec::new());
    for folder in folders {
        for prefix in ["", r"\0"] {
            let [stream, datagram] = ["s", "d"].map(|name| format!("{}/{name}", folder.display()));
            let address = |name: &str| match prefix {
                "" => SocketAddr::from_pathname(name).unwrap(),
                _ => SocketAddr::from_abstract_name(name).unwrap(),
            };
            streams.push(UnixListener::bind_addr(&address(&stream)).unwrap());
            datagrams.push(UnixDatagram::bind_addr(&address(&datagram)).unwrap());
            attempts.push(python(&format!("socket(AF_UNIX).connect('{prefix}{stream}')")));
            let pair = "socketpair(AF_UNIX, SOCK_DGRAM)[0]";
            attempts.push(python(&format!("{pair}.sendto(b'a', '{prefix}{datagram}')")));
        }
    }
    for network in [false, true] {
        bench.shell = bench.shell.network(network);
        for attempt in &attempts {
            assert_fails(bench.run(attempt).await, "[Errno ");
        }
    }
    for (stream, datagram) in streams.iter().zip(&datagrams) {
        stream.set_nonblocking(true).unwrap();
        datagram.set_nonblocking(true).unwrap();
        assert_eq!(stream.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(datagram.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    bench.context.access = Access::Full;
    bench.run(&attempts.join(" && ")).await.unwrap();
}

#[tokio::test]
#[ignore = "needs bubblewrap and Python"]
async fn a_socket_that_appears_while_a_command_runs_is_out_of_reach() {
    let bench = sandboxed(&[]).await;
    bench.fifo("ready");
    bench.fifo("go");
    let command = format!("echo >ready; cat go; {}", python("socket(AF_UNIX).connect('late')"));
    let listen = async {
        tokio::fs::read(bench.root.join("ready")).await.unwrap();
        let listener = UnixListener::bind(bench.root.join("late")).unwrap();
        tokio::fs::write(bench.root.join("go"), "").await.unwrap();
        listener
    };
    assert_fails(tokio::join!(bench.run(&command), listen).0, "PermissionError");
}

#[tokio::test]
#[ignore = "needs bubblewrap and Python"]
async fn on_an_older_kernel_a_command_gets_only_socket_pairs() {
    if tells_sockets_apart().await {
        // This thread and its children now find a kernel without Landlock.
        let filter = SeccompFilter::new(
            [(libc::SYS_landlock_create_ruleset, Vec::new())].into(),
            SeccompAction::Allow,
            SeccompAction::Errno(libc::ENOSYS as u32),
            std::env::consts::ARCH.try_into().unwrap(),
        );
        let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
        let older = std::thread::spawn(move || {
            seccompiler::apply_filter(&filter).unwrap();
            for test in ["on_an_older_kernel", "no_unix_socket_from_outside"] {
                assert_passes(std::process::Command::new(std::env::current_exe().unwrap()), test);
            }
        });
        return older.join().unwrap();
    }
    let bench = sandboxed(&[]).await;
    assert_fails(bench.run(&python("socket(AF_UNIX)")).await, "not permitted");
    assert_fails(bench.run(&python("socketpair(AF_UNIX, SOCK_DGRAM)")).await, "not permitted");
    bench.run(&python("socketpair(); create_server(('127.0.0.1', 0))")).await.unwrap();
}
