//! What a sandboxed command sees of the file system.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{FileType, Mode, OFlags};

use super::{Guard, repositories};
use crate::workspace::boundary::{Root, identity};

const SYSTEM: &[&str] = &[
    "/bin",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/opt",
    "/run/current-system",
    "/sbin",
    "/usr",
];

/// Folders in the home folder that hold programs and packages, and no settings.
const TOOLCHAINS: &[&str] = &[
    ".asdf",
    ".bun/bin",
    ".deno/bin",
    ".local/bin",
    ".local/lib",
    ".local/share/mise",
    ".local/share/pipx",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".m2/repository",
    ".nvm",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".sdkman/candidates",
    ".volta",
    "go/bin",
    "go/pkg/mod",
];

/// Variables that name a toolchain which is installed elsewhere.
const TOOLCHAIN_VARIABLES: &[&str] =
    &["CONDA_PREFIX", "GOROOT", "JAVA_HOME", "NVM_DIR", "PYENV_ROOT", "RUSTUP_HOME", "VIRTUAL_ENV"];

/// Credentials that may lie in a readable folder. Relative paths start at the home folder.
const CREDENTIALS: &[&str] = &[
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/apt/auth.conf",
    "/etc/apt/auth.conf.d",
    "/etc/environment",
    "/etc/npmrc",
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/ssh",
    "/etc/ssl/private",
    "/usr/local/etc/npmrc",
    ".aws",
    ".git-credentials",
    ".gnupg",
    ".gradle/gradle.properties",
    ".m2/settings.xml",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".ssh",
];

/// The private temporary folder lives in memory.
const TEMPORARY_BYTES: &str = "4294967296";

/// Opens a place without needing any permission on it.
#[cfg(target_os = "linux")]
const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
#[cfg(not(target_os = "linux"))]
const HANDLE: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// What commands get beyond the workspace.
#[derive(Debug, Clone, Default)]
pub(crate) struct Grants {
    pub(crate) network: bool,
    pub(crate) readable: Vec<PathBuf>,
    pub(crate) variables: Vec<String>,
}

enum Mount {
    Readable,
    Writable,
    /// A link, as it is outside.
    Link(PathBuf),
    /// A folder that shows nothing of what it covers.
    Empty,
    /// A file that cannot be opened.
    Unreadable,
}

/// Sorted by path, so that a folder is mounted before what lies in it.
#[derive(Default)]
pub(super) struct Mounts {
    by_path: BTreeMap<PathBuf, Mount>,
}

impl Mounts {
    /// The system's and toolchains' folders, and those that were granted.
    pub(super) fn system(grants: &Grants, workspace: &Path) -> Self {
        let mut mounts = Self::default();
        let in_home = |path: &&str| home().unwrap_or(Path::new("/")).join(path);
        let named = |variable: &&str| std::env::var_os(variable).map(PathBuf::from);
        let cargo = named(&"CARGO_HOME").unwrap_or_else(|| in_home(&".cargo"));

        SYSTEM.iter().for_each(|path| mounts.show(path.as_ref()));
        if let Some(home) = home() {
            mounts.hide(home);
        }
        let toolchains = (TOOLCHAINS.iter().map(in_home))
            .chain(TOOLCHAIN_VARIABLES.iter().filter_map(named))
            .chain(["bin", "git", "registry"].map(|name| cargo.join(name)))
            .filter(|path| !home().is_some_and(|home| home.starts_with(path)));
        // A command can turn a path in the workspace into a link to anywhere.
        let in_workspace =
            |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(workspace));
        for path in toolchains.chain(grants.readable.iter().cloned()) {
            if path.exists() && !path.ancestors().any(in_workspace) {
                mounts.show(&path);
            }
        }
        // This is often a link into /run.
        if grants.network
            && let Ok(resolver) = Path::new("/etc/resolv.conf").canonicalize()
        {
            mounts.show(&resolver);
        }
        let credentials = (CREDENTIALS.iter().map(in_home))
            .chain(["credentials", "credentials.toml"].map(|name| cargo.join(name)))
            .filter(|path| !grants.readable.contains(path));
        credentials.for_each(|path| mounts.hide(&path));
        mounts
    }

    /// Makes the workspace writable, but for what is protected in it.
    pub(super) fn add_workspace(&mut self, root: &Root) -> io::Result<Guard> {
        let workspace = root.path.as_path();
        self.by_path.insert(workspace.to_owned(), Mount::Writable);

        let mut guard = Guard::new(root);
        let dot_git = workspace.join(".git");
        let no_repository = guard.reserve(&dot_git)?;
        let repositories = repositories::find(workspace);
        let mut frozen = Vec::from_iter(repositories.frozen.iter().cloned());
        frozen.extend(root.context.protected.frozen.iter().cloned());
        frozen.extend(identity::names_of(&identity::hard_linked(&frozen), workspace));
        frozen.extend(repositories.unreadable.iter().cloned());
        guard.known = Some(repositories);
        frozen.extend(no_repository.then_some(dot_git));
        // What lies in a folder that cannot be entered is unknown, so all of that folder is frozen.
        let is_known = |path: &&Path| {
            !path.symlink_metadata().is_err_and(|e| e.kind() == io::ErrorKind::PermissionDenied)
        };
        let frozen = frozen.iter().filter(|path| path.starts_with(workspace));
        let frozen: BTreeSet<_> =
            frozen.filter_map(|path| path.ancestors().find(is_known)).map(Path::to_owned).collect();
        for path in frozen {
            if !matches!(self.covering(&path), Some(Mount::Writable)) {
                continue;
            }
            if path.ends_with("hooks") {
                // A folder can be mounted on. If this fails, it exists or it is watched.
                let _ = root.dir.create_dir(root.relative(&path));
            }
            self.pin_parents(&path, workspace);
            if path.exists() && !path.is_symlink() {
                self.by_path.insert(path, Mount::Readable);
            } else {
                guard.watch(path);
            }
        }

        let other_names = identity::names_of(&identity::hard_linked(root.hidden()), workspace);
        for path in root.context.protected.hidden.iter().chain(&other_names) {
            self.pin_parents(path, workspace);
            self.hide(path);
        }
        Ok(guard)
    }

    /// The innermost mount at or above `path`.
    fn covering(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|path| self.by_path.get(path))
    }

    fn shows(&self, path: &Path) -> bool {
        matches!(self.covering(path), Some(Mount::Readable | Mount::Writable))
    }

    fn show(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        if path.is_absolute() && real != path && !self.shows(path) {
            let through_link = matches!(self.covering(path), Some(Mount::Link(_)));
            if !through_link {
                self.by_path.insert(path.to_owned(), Mount::Link(real.clone()));
            }
        }
        if !self.shows(&real) {
            self.by_path.retain(|path, mount| {
                !path.starts_with(&real) || matches!(mount, Mount::Empty | Mount::Unreadable)
            });
            self.by_path.insert(real, Mount::Readable);
        }
    }

    fn hide(&mut self, path: &Path) {
        if let Ok(real) = path.canonicalize()
            && self.shows(&real)
        {
            let mount = if real.is_dir() { Mount::Empty } else { Mount::Unreadable };
            self.by_path.insert(real, mount);
        }
    }

    /// A mount point cannot be renamed, so no other folder can be put in the place of one.
    fn pin_parents(&mut self, path: &Path, workspace: &Path) {
        for parent in path.ancestors().skip(1).take_while(|parent| parent.starts_with(workspace)) {
            if matches!(self.covering(parent), Some(Mount::Writable)) && parent.exists() {
                self.by_path.insert(parent.to_owned(), Mount::Writable);
            }
        }
    }

    /// Bubblewrap's arguments, and the open files that they name.
    pub(super) fn into_arguments(
        self,
        root: Option<&Root>,
    ) -> io::Result<(Vec<OsString>, Vec<OwnedFd>)> {
        let (mut arguments, mut handles) = (Vec::<OsString>::new(), Vec::new());
        let mut add = |words: &[&str], paths: &[&Path]| {
            arguments.extend(words.iter().map(Into::into).chain(paths.iter().map(Into::into)));
        };
        add(&["--dev", "/dev", "--size", TEMPORARY_BYTES, "--tmpfs", "/tmp"], &[]);
        for (path, mount) in &self.by_path {
            match mount {
                Mount::Readable | Mount::Writable => {
                    let handle = match root.filter(|root| path.starts_with(&root.path)) {
                        Some(root) => handle_in(root, path)?,
                        None => rustix::fs::open(path, HANDLE, Mode::empty())?,
                    };
                    let bind =
                        if matches!(mount, Mount::Writable) { "--bind-fd" } else { "--ro-bind-fd" };
                    add(&[bind, &handle.as_raw_fd().to_string()], &[path]);
                    handles.push(handle);
                }
                Mount::Link(target) => add(&["--symlink"], &[target, path]),
                Mount::Empty => add(&["--tmpfs"], &[path]),
                Mount::Unreadable => add(&["--ro-bind", "/dev/null"], &[path]),
            }
        }
        add(&["--proc", "/proc"], &[]);
        for (path, _) in self.by_path.iter().filter(|(_, mount)| matches!(mount, Mount::Empty)) {
            add(&["--remount-ro"], &[path]);
        }
        add(&["--remount-ro", "/", "--chdir"], &[root.map_or("/".as_ref(), |root| &root.path)]);
        Ok((arguments, handles))
    }
}

/// Opens a place in the workspace through no link. Were it mounted by name, a command that is
/// already running could swap in a link, and have any folder on the machine mounted instead.
fn handle_in(root: &Root, path: &Path) -> io::Result<OwnedFd> {
    let relative = root.relative(path);
    let name = relative.file_name().unwrap_or(".".as_ref());
    let handle = rustix::fs::openat(root.parent(relative, false)?, name, HANDLE, Mode::empty())?;
    if FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode) == FileType::Symlink {
        return Err(io::Error::other("the workspace changed while the sandbox was being set up"));
    }
    Ok(handle)
}

pub(super) fn home() -> Option<&'static Path> {
    static HOME: OnceLock<Option<PathBuf>> = OnceLock::new();
    HOME.get_or_init(|| std::env::home_dir()?.canonicalize().ok()).as_deref()
}
