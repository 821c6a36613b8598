//! Checkpoints and rewinds, in repositories and in plain folders.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use transom::checkpoint::{Checkpoints, Leftovers, Rewind};

use crate::tools_bench::{NEW_REPOSITORY, sh};

type Span = (String, Option<String>);

struct Project {
    path: PathBuf,
    checkpoints: Checkpoints,
    _folder: TempDir,
}

impl Project {
    fn new(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("project");
        sh(folder.path(), &format!("mkdir project; cd project; {script}"));
        Self { checkpoints: Checkpoints::new(&path, &folder.path().join("data")), path, _folder: folder }
    }

    fn sh(&self, script: &str) -> String {
        sh(&self.path, script)
    }

    fn turn(&self, script: &str) -> Span {
        let before = self.checkpoints.take().unwrap();
        self.sh(script);
        (before, Some(self.checkpoints.take().unwrap()))
    }

    fn rewind(&self, spans: &[Span]) -> (Rewind, Span) {
        let rewind = self.checkpoints.plan_rewind(spans).unwrap();
        let (before, after) = self.checkpoints.apply(&rewind).unwrap();
        (rewind, (before, Some(after)))
    }

    /// Every file's name, mode and bytes.
    fn state(&self) -> String {
        self.sh(r#"find . -name .git -prune -o -print | sort | while read -r f; do
            echo "$f $(ls -ld "$f" | cut -c1-10) $(readlink "$f")"; [ ! -f "$f" ] || od -c "$f"; done"#)
    }
}

#[test]
fn a_rewind_restores_every_byte_and_can_be_undone() {
    let files = r"mkdir dir; printf 'a\r\nb\r\n' > crlf; printf '\0\1' > bin; echo x > dir/x; echo s > 'é *.sh'
        chmod +x *.sh; echo p > private; chmod 600 private; ln -s crlf link; echo '* text=auto' > .gitattributes";
    for setup in [files.to_owned(), format!("{files}; {NEW_REPOSITORY}; git add -A; git commit -qm one")] {
        let project = Project::new(&setup);
        let original = project.state();
        let first = project.turn("echo c > crlf; rm bin; chmod -x *.sh; echo q > private; mkdir -p n/e; echo > n/e/w");
        let second = project.turn("rm -r dir link; echo file > dir; ln -s dir link; echo d >> crlf");
        let changed = project.state();
        assert!(project.checkpoints.diff(&first.0, None).unwrap().contains("+++ b/n/e/w"));

        let (rewind, undo) = project.rewind(&[first, second]);
        assert!(rewind.conflicts.is_empty() && rewind.diff.contains("-d\n"));
        assert_eq!(project.state(), original);
        project.rewind(&[undo]);
        assert_eq!(project.state(), changed);
    }
}

#[test]
fn a_deleted_secret_comes_back_private() {
    let project = Project::new("echo TOKEN=1 > .env; chmod 600 .env");
    let original = project.state();
    project.rewind(&[project.turn("rm .env")]);
    assert_eq!(project.state(), original);
}

#[test]
fn the_users_own_edits_survive() {
    let project = Project::new("seq 20 > merged; seq 20 > clash; echo old > deleted");
    let edit = |file: &str, from: u32, to: &str| format!("sed 's/^{from}$/{to}/' {file} > t; mv t {file};");
    let first = project.turn(&(edit("merged", 2, "agent") + &edit("clash", 2, "agent") + "echo a > made; rm deleted"));
    project.sh(&(edit("merged", 10, "user") + &edit("clash", 3, "user") + "echo u >> made; echo u > own"));
    project.sh("mkdir deleted; echo u > deleted/inside");
    let second = project.turn(&(edit("merged", 19, "agent") + &edit("clash", 19, "agent")));
    let clash = project.sh("cat clash");

    let (rewind, _) = project.rewind(&[first, second]);
    assert_eq!(rewind.conflicts, ["clash", "deleted", "made"].map(Path::new));
    assert_eq!(project.sh("cat merged"), project.sh("seq 9; echo user; seq 11 20"));
    assert_eq!(project.sh("cat clash made own deleted/inside"), clash + "a\nu\nu\nu\n");
}

#[test]
fn an_edit_after_the_preview_stops_the_rewind() {
    let project = Project::new("echo 1 > a; echo 1 > b");
    let (before, _) = project.turn("echo 2 > a; echo 2 > b");
    let rewind = project.checkpoints.plan_rewind(&[(before, None)]).unwrap();
    project.sh("echo 3 > b");
    assert!(project.checkpoints.apply(&rewind).unwrap_err().to_string().contains("b has changed"));
    assert_eq!(project.sh("cat a b"), "2\n3\n");
}

#[test]
fn the_users_repository_is_untouched_and_not_needed() {
    let history = "echo 1 > a; git add a; git commit -qm one; echo 2 > a; git stash -q; echo 3 > b; git add b";
    let project = Project::new(&format!("{NEW_REPOSITORY}; {history}"));
    let repository = || project.sh("find .git -type f | sort | xargs cksum");
    let before = repository();
    project.rewind(&[project.turn("echo 4 > a; rm b")]);
    assert_eq!(repository(), before);
    project.rewind(&[project.turn("rm -rf .git a b")]);
    assert_eq!(project.sh("cat a b"), "1\n3\n");
}

#[test]
fn history_that_a_command_destroys_can_be_fetched_back() {
    let project = Project::new(&format!("{NEW_REPOSITORY}; echo 1 > a; git add a; git commit -qm one"));
    project.turn("true");
    project.sh("git switch -qc my/work; echo 2 > a; git commit -qam two; echo 3 > a; git stash -q");
    project.turn("git stash clear; git commit -q --amend -m spoilt; rm -rf .git");
    project.sh("git init -q; git fetch -q ../data/projects/*/checkpoints 'refs/saved/*:refs/saved/*'");
    assert_eq!(project.sh("git log --format=%s --glob='refs/saved/heads/my/work-*'"), "two\none\n");
    assert_eq!(project.sh("git show $(git rev-parse --glob='refs/saved/stash-*'):a"), "3\n");
}

#[test]
fn a_file_that_outgrows_the_limit_is_left_out_and_left_alone() {
    let project = Project::new("echo 1 > log; echo 1 > a; mkdir b; echo 1 > b/c");
    let span = project.turn("truncate -s 21000000 log; rm a; mv b a; ln -s a b");
    assert!(project.checkpoints.diff(&span.0, None).unwrap().contains("a/log\n+++ /dev/null"));
    assert_eq!(project.rewind(&[span]).0.conflicts, [Path::new("log")]);
    assert_eq!(project.sh("cat a b/c; find log -size +1000; find . -type l"), "1\n1\nlog\n");
}

#[test]
fn cleaning_takes_only_what_is_old() {
    let project = Project::new("echo 1 > a");
    let data = project.path.with_file_name("data");
    let find = || Leftovers::find(&data, None, Duration::from_secs(86_400));
    let age = || project.sh("find ../data -exec touch -t 202001010000 {} +");
    let old = project.turn("echo 2 > a");
    assert!(find().is_empty());
    age();
    let recent = project.turn("echo 3 > a");
    assert!(find()[0].line().ends_with(": 1 old checkpoint"));
    find()[0].delete().unwrap();
    assert!(project.checkpoints.diff(&old.0, None).unwrap_err().to_string().contains("cleaned up"));
    project.rewind(&[recent]);
    assert_eq!(project.sh("cat a"), "2\n");

    project.sh("cd ../data/projects/*; mkdir cache; touch cache/x rules.toml");
    age();
    assert!(find()[0].line().contains("all checkpoints and caches"));
    find()[0].delete().unwrap();
    assert_eq!(project.sh("ls ../data/projects/*"), "rules.toml\n");
    assert!(find().is_empty());
    project.rewind(&[project.turn("rm a")]);
    assert_eq!(project.sh("cat a"), "2\n");
}

#[test]
fn inner_repositories_are_covered_and_ignored_files_are_left_alone() {
    let inner = format!("mkdir inner; cd inner; {NEW_REPOSITORY}; echo 1 > a; git add a; git commit -qm one; cd ..");
    let outer = format!("{NEW_REPOSITORY}; echo secret > .gitignore; echo s > secret; git add -A 2>/dev/null");
    let project = Project::new(&format!("{inner}; {outer}"));
    let original = project.state();
    project.rewind(&[project.turn("echo 2 > inner/a; echo 2 > inner/b; : > .gitignore")]);
    assert_eq!(project.state(), original);
}

#[test]
fn a_data_folder_inside_the_project_is_left_out() {
    let project = Project::new("echo 1 > a");
    let checkpoints = Checkpoints::new(&project.path, &project.path.join("data"));
    let first = checkpoints.take().unwrap();
    project.sh("echo journal > data/session");
    assert_eq!(checkpoints.take().unwrap(), first);
}

#[test]
fn too_much_and_unknown_checkpoints_are_refused_clearly() {
    let project = Project::new("for n in $(seq 60); do truncate -s 19000000 $n; done");
    assert!(project.checkpoints.take().unwrap_err().to_string().contains("too much for a checkpoint"));
    project.sh("rm *");
    let error = project.checkpoints.diff("--output=x", None).unwrap_err();
    assert!(error.to_string().contains("is not in"), "{error}");
}

#[test]
fn a_shallow_clone_can_be_cleaned_and_rescued() {
    let history = "for n in 1 2 3; do echo $n > a; git add a; git commit -qm $n; done";
    let origin = Project::new(&format!("{NEW_REPOSITORY}; {history}"));
    let project = Project::new(&format!("git clone -q --depth 1 'file://{}' .", origin.path.display()));
    project.turn("echo 4 > a");
    project.sh("find ../data -exec touch -t 202001010000 {} +");
    project.turn("rm -rf .git");
    Leftovers::find(&project.path.with_file_name("data"), Some(&project.path), Duration::from_secs(86_400))[0]
        .delete()
        .unwrap();
    project.sh("git init -q; git fetch -q --update-shallow ../data/projects/*/checkpoints 'refs/saved/*:refs/saved/*'");
    assert_eq!(project.sh("git log --format=%s --glob='refs/saved/*'"), "3\n");
}
