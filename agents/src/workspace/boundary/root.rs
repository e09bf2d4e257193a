//! The workspace as a capability: every path that a model gives is resolved through it.

use std::fs::Permissions;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, File, Metadata, OpenOptions};

use super::git;
use super::identity::{self, FileId};
use crate::tool::{ToolContext, ToolError};

/// An open workspace, for the length of one call.
#[derive(Clone)]
pub(crate) struct Root {
    /// Its canonical path.
    pub(crate) path: PathBuf,
    pub(crate) dir: Arc<Dir>,
    pub(crate) context: ToolContext,
    hidden: PathSet,
}

/// Files and folders that are matched by inode as well as by path, so that no hard link or
/// spelling in another case reaches them.
#[derive(Clone)]
struct PathSet {
    paths: Vec<PathBuf>,
    ids: Vec<FileId>,
}

impl PathSet {
    fn new(paths: Vec<PathBuf>, workspace: &Path) -> Self {
        // A host may keep workspaces below its data folder; each of those is its chat's to use.
        let applies = |path: &PathBuf| path == workspace || !workspace.starts_with(path);
        let paths: Vec<_> = paths.into_iter().filter(applies).collect();
        Self { ids: paths.iter().filter_map(|path| FileId::at(path)).collect(), paths }
    }

    fn covers(&self, path: &Path) -> bool {
        self.covers_any(path, path.ancestors().filter_map(FileId::at))
    }

    /// The same, given the `ids` of the path and of the folders above it.
    fn covers_any(&self, path: &Path, ids: impl IntoIterator<Item = FileId>) -> bool {
        self.paths.iter().any(|guarded| path.starts_with(guarded))
            || ids.into_iter().any(|id| self.ids.contains(&id))
    }
}

impl Root {
    pub(crate) fn open(context: ToolContext) -> Result<Self, ToolError> {
        let Some(given) = &context.chat.workspace else {
            return Err(ToolError::new(
                "This chat has no workspace, so it cannot use files or commands.",
            ));
        };
        let failed = |error| {
            ToolError(format!("The workspace {} cannot be opened: {error}.", given.display()))
        };
        let ids = identity::if_canonical(Path::new(""), given);
        let path = if ids.is_some() {
            given.to_path_buf()
        } else {
            given.canonicalize().map_err(failed)?
        };
        let dir = Dir::open_ambient_dir(&path, cap_std::ambient_authority()).map_err(failed)?;
        let hidden = PathSet::new(context.protected.hidden.to_vec(), &path);
        if ids.map_or_else(|| hidden.covers(&path), |ids| hidden.covers_any(&path, ids)) {
            return Err(ToolError::new(
                "The workspace is the folder of the chat store, which no tool may use.",
            ));
        }
        Ok(Self { path, dir: dir.into(), context, hidden })
    }

    /// Where `given` leads, relative to the workspace and with no link or `..` left in it. The
    /// place need not exist.
    pub(crate) fn resolve(&self, given: &str) -> Result<PathBuf, ToolError> {
        if let Some(mistake) = self.mistake_in(given) {
            return Err(ToolError(format!(
                "{given} {mistake}. Give a plain path inside the workspace, such as src/a.txt. If \
                 this very name is meant, put ./ before it."
            )));
        }
        let path = Path::new(given);
        let relative = self.strip_workspace(path).unwrap_or(path);
        let absolute = self.path.join(relative);
        if relative.is_relative()
            && let Some(ids) = identity::if_canonical(&self.path, &absolute)
            && !self.hidden.covers_any(&absolute, ids)
        {
            return Ok(relative.into());
        }
        let resolved = self.follow(relative).map_err(|error| explain(given, &error))?;
        if self.hidden.covers(&self.path.join(&resolved)) {
            return Err(explain(given, &part_of_store()));
        }
        Ok(resolved)
    }

    /// The rest of an absolute path that starts at the workspace.
    pub(crate) fn strip_workspace<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let roots = [Some(&self.path), self.context.chat.workspace.as_ref()];
        let inside = roots.into_iter().flatten().find_map(|root| path.strip_prefix(root).ok());
        inside.filter(|_| path.is_absolute())
    }

    /// What is wrong with a path that is written for a shell or for another system. Taken as it
    /// stands, it would make a file with a strange name in the wrong place.
    fn mistake_in(&self, given: &str) -> Option<&'static str> {
        let (first, rest) = given.split_once('/').map_or((given, None), |(a, b)| (a, Some(b)));
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_uppercase())
                && !name.contains(|c: char| c.is_lowercase())
        };
        let is_variable = first.starts_with("${")
            || first.starts_with("$(")
            || first.strip_prefix('$').is_some_and(is_name)
            || first.len() > 2 && first.starts_with('%') && first.ends_with('%');
        let is_quoted = |quote| given.starts_with(quote) && given.ends_with(quote);
        let home = "starts at a home folder, and ~ is not expanded";
        let (mistake, name) = match rest {
            _ if first == "~" => return Some(home),
            Some(_) if first == "." => return None,
            Some(_) if first.starts_with('~') => (home, first),
            _ if is_variable => ("starts with a variable, which is not expanded", first),
            Some(_) if first.ends_with(':') => ("is a URL or starts at a drive", first),
            _ if given.contains('\\') => ("has a backslash, but / separates folders", given),
            _ if given.trim() != given || given.contains(char::is_control) => {
                ("has a space at one end or a control character", given)
            }
            _ if ['"', '\'', '`'].into_iter().any(is_quoted) => ("is in quotes", given),
            _ => return None,
        };
        let name = self.strip_workspace(name.as_ref()).unwrap_or(name.as_ref());
        self.dir.symlink_metadata(name).is_err().then_some(mistake)
    }

    fn follow(&self, path: &Path) -> io::Result<PathBuf> {
        for existing in path.ancestors() {
            let mut resolved = match self.canonicalize(&Path::new(".").join(existing)) {
                Ok(resolved) => resolved,
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) if self.dir.symlink_metadata(existing).is_ok() => {
                    return Err(io::Error::other("it is a link to something that does not exist"));
                }
                Err(_) => continue,
            };
            resolved.extend(path.strip_prefix(existing).unwrap_or(path));
            if resolved.components().any(|part| part == Component::ParentDir) {
                break;
            }
            return Ok(resolved.components().filter(|part| *part != Component::CurDir).collect());
        }
        Err(ErrorKind::NotFound.into())
    }

    /// Retries, as Linux appends " (deleted)" to the name of a file that is replaced meanwhile.
    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        for _ in 0..64 {
            let found = self.dir.canonicalize(path)?;
            if !found.as_os_str().as_encoded_bytes().ends_with(b" (deleted)") {
                return Ok(found);
            }
        }
        self.dir.canonicalize(path)
    }

    /// Like [`Root::resolve`], for a file that is to be changed.
    pub(crate) fn resolve_to_change(&self, given: &str) -> Result<PathBuf, ToolError> {
        let resolved = self.resolve(given)?;
        let absolute = self.path.join(&resolved);
        let repositories = git::Controls::of(absolute.ancestors());
        let controls = repositories.frozen.into_iter().chain(repositories.unreadable).collect();
        if resolved.iter().any(git::is_dot_git)
            || self.marks_bare_repository(&absolute)
            || PathSet::new(controls, &self.path).covers(&absolute)
        {
            return Err(ToolError(format!(
                "{given} is one of git's own files or hooks, which this tool may not change."
            )));
        }
        if PathSet::new(self.context.protected.frozen.to_vec(), &self.path).covers(&absolute) {
            return Err(ToolError(format!("{given} is protected: no tool may change it.")));
        }
        Ok(resolved)
    }

    /// Whether a file at `absolute` would make a bare repository of a folder, or be part of one.
    fn marks_bare_repository(&self, absolute: &Path) -> bool {
        absolute.ancestors().take_while(|step| *step != self.path).any(|step| {
            let is =
                |mark: &str| step.file_name().is_some_and(|name| name.eq_ignore_ascii_case(mark));
            git::MARKS.into_iter().any(is)
                && git::is_bare(|mark| {
                    is(mark) || step.with_file_name(mark).symlink_metadata().is_ok()
                })
        })
    }

    /// Sets the permissions of a folder in the workspace, which is given by its absolute path.
    pub(crate) fn set_permissions(&self, folder: &Path, to: Permissions) -> io::Result<()> {
        match folder == self.path {
            true => std::fs::set_permissions(folder, to),
            false => self
                .dir
                .set_permissions(self.relative(folder), cap_std::fs::Permissions::from_std(to)),
        }
    }

    /// Opens the folder that holds a resolved path. No link is followed, so one that appeared
    /// since the path was checked cannot lead elsewhere.
    pub(crate) fn parent(&self, resolved: &Path, create: bool) -> io::Result<Dir> {
        debug_assert!(resolved.is_relative(), "{} is outside the workspace", resolved.display());
        let mut dir = self.dir.try_clone()?;
        for name in resolved.parent().into_iter().flatten() {
            if create
                && let Err(error) = dir.create_dir(name)
                && error.kind() != ErrorKind::AlreadyExists
            {
                return Err(error);
            }
            dir = dir.open_dir_nofollow(name)?;
        }
        Ok(dir)
    }

    /// Opens the ordinary file at a resolved path for reading.
    pub(crate) fn open_file(&self, resolved: &Path) -> io::Result<(File, Metadata)> {
        let name = resolved.file_name().ok_or(ErrorKind::IsADirectory)?;
        let parent = self.parent(resolved, false)?;
        // Opening a device can itself do something, so look first.
        ordinary(&parent.symlink_metadata(name)?)?;
        self.open_in(&parent, name.as_ref())
    }

    /// Opens what was just seen to be an ordinary file below `dir`.
    pub(crate) fn open_in(&self, dir: &Dir, path: &Path) -> io::Result<(File, Metadata)> {
        let mut options = OpenOptions::new();
        options.read(true).follow(FollowSymlinks::No).nonblock(true);
        let file = dir.open_with(path, &options)?;
        let metadata = file.metadata()?;
        ordinary(&metadata)?;
        let id = FileId::of(&metadata);
        let linked = cap_std::fs::MetadataExt::nlink(&metadata) > 1;
        if self.hidden.ids.contains(&id)
            || linked && identity::hard_linked(&self.hidden.paths).contains(&id)
        {
            return Err(part_of_store());
        }
        Ok((file, metadata))
    }

    /// An absolute path in the workspace, as [`Root::dir`] takes it.
    pub(crate) fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.path).unwrap_or(path)
    }

    /// The hidden paths that apply to this workspace.
    pub(crate) fn hidden(&self) -> &[PathBuf] {
        &self.hidden.paths
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.context.is_cancelled()
    }
}

fn ordinary(metadata: &Metadata) -> io::Result<()> {
    match metadata {
        _ if metadata.is_file() => Ok(()),
        _ if metadata.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::other("it is a pipe, socket or device, and not an ordinary file")),
    }
}

fn part_of_store() -> io::Error {
    io::Error::other("it is part of the chat store")
}

/// Tells the model why the path that it gave failed.
pub(crate) fn explain(given: &str, error: &io::Error) -> ToolError {
    ToolError(match error.kind() {
        ErrorKind::NotFound => format!("{given} does not exist. Check the path."),
        ErrorKind::IsADirectory => format!("{given} is a folder. Give the path of a file."),
        // cap-std's own refusal is the one that carries no code from the system.
        ErrorKind::PermissionDenied if error.raw_os_error().is_none() => format!(
            "{given} leads outside the workspace, or through a link to an absolute path. Give a \
             path inside the workspace."
        ),
        _ => format!("{given} cannot be used: {error}."),
    })
}
