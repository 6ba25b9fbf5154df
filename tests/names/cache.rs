//! The cache, and the command that manages it.

use std::fs::File;
use std::time::SystemTime;

use reperf::base::{ObjectKey, ObjectKind};
use reperf::binary::{Cache, CacheError, EntryKind, StoreOptions};

use super::lookup::*;
use crate::support::*;

const BUILD_DECOY: &str = "cc -O2 -g -Douter=decoy -o decoy \"$PROGRAMS/inlined.c\"";

fn add(scratch: &Scratch, key: &ObjectKey, file: &str) -> Result<(), CacheError> {
    let (cache, file) = (
        Cache::new(Some(scratch.path(".debug"))),
        File::open(scratch.path(file)),
    );
    cache.add_file(
        key.path.as_path(),
        key.identity.unwrap(),
        EntryKind::Elf,
        &file.unwrap(),
    )
}

fn entry(key: &ObjectKey) -> String {
    format!(".debug{}/{}/elf", key.path, key.identity.unwrap().id())
}

#[test]
fn a_copy_outlives_its_original_and_a_changed_file_is_never_used() {
    for flags in ["cc -Wl,--build-id", "cc -Wl,--build-id=none"] {
        let scratch = Scratch::new();
        let (key, outer) = build_inlined(&scratch, flags);
        add(&scratch, &key, "app").unwrap();
        scratch.ok(&format!("{BUILD_DECOY} && cp decoy app"));
        assert_eq!(names(&scratch, &key, &outer), "outer");
        assert_eq!(scratch.ok("find .debug ! -type l -perm /077"), "");

        scratch.ok("rm -r .debug");
        assert_eq!(names(&scratch, &key, &outer), "?");
        assert!(matches!(
            add(&scratch, &key, "app"),
            Err(CacheError::Changed(_))
        ));
        assert_eq!(scratch.ok("find .debug ! -type d"), "");
    }
}

#[test]
fn bad_entries_are_passed_over_and_repaired() {
    let scratch = Scratch::new();
    let (key, outer) = build_inlined(&scratch, "cc -Wl,--build-id");
    let entry = entry(&key);
    scratch.ok(BUILD_DECOY);
    add(&scratch, &key, "app").unwrap();
    for damage in [
        format!("cp decoy {entry}"),
        format!("truncate -s 3000 {entry}"),
        format!("strip {entry}"),
        format!("ln -f app {entry}"),
        format!("rm {entry} && mkfifo {entry}"),
        format!("rm -r $(dirname {entry})"),
    ] {
        scratch.ok(&damage);
        assert_eq!(names(&scratch, &key, &outer), "outer", "{damage}");
        add(&scratch, &key, "app").unwrap();
        scratch.ok(&format!(
            "test -f {entry} && cmp app {entry} && ! test app -ef {entry}"
        ));
    }
}

#[test]
fn a_binary_is_opened_once_under_any_number_of_names() {
    let scratch = Scratch::new();
    let (key, _) = build_inlined(&scratch, "cc");
    let resolver = resolver(&scratch, StoreOptions::default());
    let first = resolver.store().open(&key).unwrap();
    for container in 0..100 {
        let key = ObjectKey {
            path: format!("/{container}/app").into(),
            ..key.clone()
        };
        assert!(std::sync::Arc::ptr_eq(
            &first,
            &resolver.store().open(&key).unwrap()
        ));
    }
}

#[test]
fn writers_that_race_leave_one_whole_entry() {
    let scratch = Scratch::new();
    let (key, _) = build_inlined(&scratch, "cc");
    std::thread::scope(|scope| {
        for writer in 0..8 {
            let key = ObjectKey {
                path: format!("/bin/app{}", writer % 2).into(),
                ..key.clone()
            };
            let scratch = &scratch;
            scope.spawn(move || add(scratch, &key, "app").unwrap());
        }
    });
    scratch.ok("cmp app $(find .debug -type f)");
}

#[test]
fn a_file_with_no_identity_must_have_its_inode_and_be_older_than_the_recording() {
    let scratch = Scratch::new();
    let (key, outer) = build_inlined(&scratch, "cc -Wl,--build-id=none");
    let inode: u64 = scratch.ok("stat -c %i app").trim().parse().unwrap();
    let name = |inode, recorded_at| {
        let kind = ObjectKind::File {
            inode: Some((inode, 0)),
        };
        let key = ObjectKey {
            identity: None,
            kind,
            path: key.path.clone(),
        };
        let options = StoreOptions {
            recorded_at: Some(recorded_at),
            ..Default::default()
        };
        spell(&resolver(&scratch, options).resolve(&key, &places([outer.start]), BARE)).concat()
    };
    let recorded_at = SystemTime::now();
    assert_eq!(name(inode, recorded_at), "outer");
    assert_eq!(name(inode + 1, recorded_at), "?");
    scratch.ok(&format!(
        "{BUILD_DECOY} && touch -d 2001-01-01 decoy && cp -p decoy app"
    ));
    assert_eq!(name(inode, recorded_at), "?");
}

#[test]
fn a_path_that_became_a_fifo_or_a_device_is_refused_at_once() {
    let scratch = Scratch::new();
    let (key, outer) = build_inlined(&scratch, "cc");
    for replacement in ["mkfifo app", "ln -s /dev/zero app", "mkdir app"] {
        scratch.ok(&format!("rm app && {replacement}"));
        let resolved =
            resolver(&scratch, StoreOptions::default()).resolve(&key, &places([outer.start]), FULL);
        assert!(resolved.why_unnamed.unwrap().contains("not a regular file"));
    }
}

#[test]
fn the_command_adds_lists_removes_and_purges() {
    let scratch = Scratch::new();
    let (old, _) = build_inlined(&scratch, "cc -Dinner=older");
    scratch.ok("reperf buildid-cache --add app");
    let (new, _) = build_inlined(&scratch, "cc");
    scratch.ok(&format!(
        "{BUILD_DECOY} && reperf buildid-cache -a app,decoy"
    ));
    let listed = || scratch.ok("reperf buildid-cache --list");
    let size = indicatif::HumanBytes(scratch.read("app").len() as u64);
    assert!(listed().contains(&format!(
        "{} {} ({size})\n",
        new.identity.unwrap().id(),
        new.path
    )));
    assert_eq!(listed().lines().count(), 3);

    scratch.ok("reperf buildid-cache --remove app");
    assert!(listed().contains(&old.identity.unwrap().id().to_string()));
    assert_eq!(listed().lines().count(), 2);
    let again = scratch.run("reperf buildid-cache --remove app");
    assert_eq!(
        (again.status, again.stderr.contains("not in the cache")),
        (Some(1), true)
    );

    scratch.ok("reperf buildid-cache -a app && rm app && reperf buildid-cache --purge app");
    assert_eq!(listed().lines().count(), 1);
    scratch.ok("echo mine > .debug/notes && reperf buildid-cache --purge-all");
    assert_eq!(scratch.ok("find .debug ! -type d"), ".debug/notes\n");
}

#[test]
fn an_added_debug_file_names_its_stripped_program() {
    let scratch = Scratch::new();
    let (key, outer) = build_inlined(&scratch, "cc -Wl,--build-id");
    scratch.ok("objcopy --only-keep-debug app symbols && strip app");
    scratch.ok("reperf buildid-cache -a app,symbols && rm app symbols");
    assert_inlined(&scratch, &key, &outer);
}

#[test]
#[ignore = "needs perf"]
fn perf_finds_our_entries_and_we_find_its() {
    for perf in perfs() {
        let scratch = Scratch::new();
        let (key, outer) = build_inlined(&scratch, "cc -Wl,--build-id");
        scratch.ok(&format!(
            "{BUILD_DECOY} && reperf buildid-cache -a decoy && {perf} buildid-cache -a app"
        ));
        let ours = scratch.ok("reperf buildid-cache -l | cut -d' ' -f1,2 | sort");
        assert_eq!(scratch.ok(&format!("{perf} buildid-cache -l | sort")), ours);
        assert_eq!(ours.lines().count(), 2);
        scratch.ok("rm app");
        assert_eq!(names(&scratch, &key, &outer), "outer");
    }
}

#[test]
#[ignore = "needs root"]
fn root_leaves_a_users_cache_to_that_user() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    let outcome = scratch.run(&format!(
        "cp $REPERF own; cc -O1 -o new $PROGRAMS/spin.c
         chown 65534:65534 .
         reperf record -q -g -o root.data ./spin 50; rm spin; chown 65534 root.data
         find .debug ! -user 65534 -o ! -group 65534 >foreign
         {AS_NOBODY} ./own record -g ./new 50; rm new
         for file in root.data perf.data; do {AS_NOBODY} ./own report -i $file -S leaf -g none; done"
    ));
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    assert_eq!(scratch.read("foreign"), b"");
    assert_eq!(outcome.stdout.matches("[.] leaf").count(), 2, "{outcome:?}");

    // A cache that is not the user's stays root's.
    let owners = "mkdir roots; reperf buildid-cache --buildid-dir roots/cache --add own
         test -d roots/cache/.build-id; find roots ! -user 0";
    assert_eq!(scratch.ok(owners), "");
}
