//! The first program in a sandbox. It shuts out every Unix socket that was made outside, and then
//! becomes the program that its arguments name.
//!
//! Landlock does the shutting out. It also forbids mounting, so it has to be applied after
//! bubblewrap has set the sandbox up, from inside. `build.rs` compiles this file by itself, without
//! the standard library, and `oda-agents` embeds the result.

#![no_std]
#![no_main]

use core::ffi::{c_char, c_int, c_long};

// From linux/landlock.h. The calls have these numbers on every architecture that has a sandbox.
const CREATE_RULESET: c_long = 444;
const ADD_RULE: c_long = 445;
const RESTRICT_SELF: c_long = 446;
const RULE_PATH_BENEATH: c_long = 1;
const ACCESS_FS_REFER: u64 = 1 << 13;
const ACCESS_FS_RESOLVE_UNIX: u64 = 1 << 16;
const SCOPE_ABSTRACT_UNIX_SOCKET: u64 = 1;

const NO_FLAGS: c_long = 0;
const O_RDONLY: c_int = 0;

/// As a shell's, for a command that it cannot run.
const CANNOT_RUN: c_int = 126;

#[repr(C)]
struct Ruleset {
    handled_access_fs: u64,
    handled_access_net: u64,
    scoped: u64,
}

#[repr(C, packed)]
struct PathBeneath {
    allowed_access: u64,
    parent_fd: c_int,
}

#[link(name = "c")]
unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn execv(path: *const c_char, arguments: *const *const c_char) -> c_int;
    fn perror(context: *const c_char);
    safe fn abort() -> !;
}

/// Says whether it worked. A kernel refuses a ruleset with a right that it does not know.
fn shut_out_sockets() -> bool {
    let rules = Ruleset {
        handled_access_fs: ACCESS_FS_RESOLVE_UNIX | ACCESS_FS_REFER,
        handled_access_net: 0,
        scoped: SCOPE_ABSTRACT_UNIX_SOCKET,
    };
    // SAFETY: each pointer is to a live value with the layout that the kernel expects.
    unsafe {
        let ruleset = syscall(CREATE_RULESET, &raw const rules, size_of::<Ruleset>(), NO_FLAGS);
        // Any ruleset forbids moving a file to another folder, unless a rule allows it.
        let parent_fd = open(c"/".as_ptr(), O_RDONLY);
        let moving = PathBeneath { allowed_access: ACCESS_FS_REFER, parent_fd };
        ruleset >= 0
            && syscall(ADD_RULE, ruleset, RULE_PATH_BENEATH, &raw const moving, NO_FLAGS) == 0
            && syscall(RESTRICT_SELF, ruleset, NO_FLAGS) == 0
    }
}

/// The shell that comes next closes the descriptors that this leaves open.
#[unsafe(no_mangle)]
extern "C" fn main(count: c_int, arguments: *const *const c_char) -> c_int {
    // SAFETY: `arguments` holds `count` strings and then a null pointer.
    unsafe {
        if count > 1 && shut_out_sockets() {
            execv(*arguments.add(1), arguments.add(1));
        }
        perror(c"The sandbox could not start the command".as_ptr());
    }
    CANNOT_RUN
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
