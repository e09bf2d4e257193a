//! The system calls that namespaces do not confine.

use super::sockets::UnixSockets;

/// A seccomp program that refuses every socket but the Internet's, which the network namespace
/// governs, and the Unix ones that `sockets` allows.
#[cfg(target_os = "linux")]
pub(super) fn filter(sockets: UnixSockets) -> Result<Vec<u8>, String> {
    use seccompiler::SeccompCmpOp::{MaskedEq, Ne};
    use seccompiler::{
        BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    /// On x86-64, each call has a second number with this bit set.
    const X32: i64 = 0x4000_0000;
    /// The bits of a socket's type that are not flags.
    const TYPE: u64 = 0xf;

    let compile = || -> Result<BpfProgram, BackendError> {
        let argument = |index, test, value: i32| {
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value as u64)
        };
        let unix = (sockets == UnixSockets::Own).then_some(libc::AF_UNIX);
        let families = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].into_iter().chain(unix);
        let other_family = families.map(|family| argument(0, Ne, family));
        let other_family = SeccompRule::new(other_family.collect::<Result<_, _>>()?)?;
        // Either end of a datagram pair can be aimed at another socket afterwards.
        let pair_of = |kind| SeccompRule::new(vec![argument(1, MaskedEq(TYPE), kind)?]);
        let pairs = match sockets {
            UnixSockets::Own => vec![other_family.clone()],
            UnixSockets::PairsOnly => vec![pair_of(libc::SOCK_DGRAM)?, pair_of(libc::SOCK_RAW)?],
        };
        let refused = [
            (libc::SYS_socket, vec![other_family]),
            (libc::SYS_socketpair, pairs),
            // A ring opens sockets without the call above.
            (libc::SYS_io_uring_setup, Vec::new()),
            // The kernel's keyrings hold the user's secrets.
            (libc::SYS_add_key, Vec::new()),
            (libc::SYS_keyctl, Vec::new()),
            (libc::SYS_request_key, Vec::new()),
        ];
        let refused = refused.map(|(call, rules)| [(call | X32, Vec::new()), (call, rules)]);
        SeccompFilter::new(
            refused.into_iter().flatten().collect(),
            SeccompAction::Allow,
            SeccompAction::Errno(libc::EPERM as u32),
            std::env::consts::ARCH.try_into()?,
        )?
        .try_into()
    };
    let program =
        compile().map_err(|error| format!("system calls cannot be filtered ({error})"))?;
    let instructions = program.iter().map(|instruction| {
        let seccompiler::sock_filter { code, jt, jf, k } = instruction;
        [&code.to_ne_bytes()[..], &[*jt, *jf], &k.to_ne_bytes()].concat()
    });
    Ok(instructions.flatten().collect())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn filter(_: UnixSockets) -> Result<Vec<u8>, String> {
    Err("it needs Linux".to_owned())
}
