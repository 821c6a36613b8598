//! Sets up a store. In a repository it starts from a copy of the user's index and from links to their
//! objects, so that the first checkpoint reads only the files that differ. The same links keep their history safe.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use regex::bytes::Regex;

use super::Checkpoints;
use super::git::{as_path, list};

impl Checkpoints {
    pub(super) fn prepare(&self) -> Result<()> {
        self.git(&["init", "--quiet", "--template="]).with("GIT_DEFAULT_REF_FORMAT", "files".as_ref()).run()?;
        let info = self.store.join("info");
        fs::create_dir_all(&info)?;
        fs::write(info.join("attributes"), "* -text -filter -ident -working-tree-encoding\n")?;
        let mut excluded = self.users_path("info/exclude").and_then(|path| Ok(fs::read(path)?)).unwrap_or_default();
        if let Ok(inside) = self.data.join("").strip_prefix(&self.project) {
            let inside = if self.data == self.project { "projects".as_ref() } else { inside };
            excluded.extend(format!("\n/{}\n", globset::escape(&inside.to_string_lossy())).bytes());
        }
        fs::write(info.join("exclude"), excluded)?;
        // Git would list a whole home folder before we could count it.
        if self.adopt_index().is_err() {
            self.within_limits(self.walk(&self.project))?;
        }
        Ok(())
    }

    fn users_path(&self, name: &str) -> Result<PathBuf> {
        Ok(self.project.join(self.users_git(&["rev-parse", "--git-path", name]).line()?))
    }

    /// Keeps every branch and the latest stash under `refs/saved`, in case a command deletes or rewrites them.
    pub(super) fn save_history(&self) -> Result<()> {
        let format = "--format=update refs/saved/%(refname:lstrip=1)-%(objectname:short=8) %(objectname)";
        let updates = self.users_git(&["for-each-ref", format, "refs/heads", "refs/stash"]).run()?;
        let last = self.store.join("saved");
        if fs::read(&last).unwrap_or_default() != updates {
            if self.borrow_objects(&self.users_path("objects")?)? {
                // Where a shallow clone's history ends.
                drop(fs::remove_file(self.store.join("shallow")));
                drop(fs::copy(self.users_path("shallow")?, self.store.join("shallow")));
                self.git(&["update-ref", "--stdin"]).feed(&updates)?;
            }
            fs::write(last, updates)?;
        }
        Ok(())
    }

    fn adopt_index(&self) -> Result<()> {
        let (theirs, draft) = (self.users_path("index")?, self.store.join("index.draft"));
        // Git distrusts entries as recent as the index itself, so the copy keeps its time.
        let modified = theirs.metadata()?.modified()?;
        fs::copy(&theirs, &draft)?;
        File::options().write(true).open(&draft)?.set_modified(modified)?;
        let git = |arguments: &[&str]| self.git(arguments).with("GIT_INDEX_FILE", &draft);
        let listing = git(&["ls-files", "-z", "--stage", "--debug"]).run()?;
        self.borrow_objects(&self.users_path("objects")?)?;

        // A blob differs from its file where git converts line endings or runs a filter such as LFS.
        // The sizes show it. Those entries go, with submodules and entries with flags, to be read afresh.
        let entry = Regex::new(r"(?s-u)\d+ (\w+) \d\t([^\x00]+)\x00.*?size: (\d+)\tflags: (\w+)\n")?;
        let entries: Vec<[&[u8]; 4]> = entry.captures_iter(&listing).map(|found| found.extract().1).collect();
        entries.first().context("the index is empty")?;
        let ids: Vec<u8> = entries.iter().flat_map(|[id, ..]| id.iter().chain(b"\n")).copied().collect();
        let sizes = git(&["cat-file", "--buffer", "--batch-check=%(objectsize)"]).feed(&ids)?;
        let unlike: Vec<PathBuf> = (entries.iter().zip(sizes.split(|&byte| byte == b'\n')))
            .filter(|([_, _, size, flags], stored)| size != stored || flags != b"0")
            .map(|([_, name, ..], _)| as_path(name).into())
            .collect();
        if !unlike.is_empty() {
            git(&["update-index", "--force-remove", "-z", "--stdin"]).feed(&list(&unlike))?;
            // They may be tracked in spite of an ignore rule, in which case nothing else would find them.
            git(&["update-index", "--add", "--replace", "-z", "--stdin"])
                .feed(&list(&self.within_limits(unlike.into_iter())?))?;
        }
        Ok(fs::rename(draft, self.store.join("index"))?)
    }

    /// Hard links keep checkpoints whole even if the repository is deleted. Across disks we can only
    /// point at it, and then return false.
    fn borrow_objects(&self, theirs: &Path) -> Result<bool> {
        let ours = self.store.join("objects");
        let link_all = || -> std::io::Result<()> {
            for folder in fs::read_dir(theirs)?.flatten().filter(|f| f.file_name() != "info" && f.path().is_dir()) {
                let copy = ours.join(folder.file_name());
                fs::create_dir_all(&copy)?;
                for object in fs::read_dir(folder.path())?.flatten().filter(|object| object.path().is_file()) {
                    let link = copy.join(object.file_name());
                    if !link.exists() {
                        fs::hard_link(object.path(), link)?;
                    }
                }
            }
            Ok(())
        };
        let linked = link_all().is_ok() && !theirs.join("info/alternates").exists();
        if !linked {
            fs::write(ours.join("info/alternates"), theirs.as_os_str().as_bytes())?;
        }
        Ok(linked)
    }
}
