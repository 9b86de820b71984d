//! Where `copy` puts things.

use crate::support::{Scratch, assert_starts};

const TREE: [&str; 5] = ["from/f", "from/d/a", "from/link -> d", "to/old", "to/here -> ."];

#[test]
fn copies_land_where_cp_puts_them() {
    let cases = [
        ("from/f", "to", "f"),
        ("from/f", "to/", "f"),
        ("from/f", "to/new", "new"),
        ("from/f", "to/here", "f"),
        ("from/d", "to", "d/a"),
        ("from/d/", "to", "d/a"),
        ("from/d/.", "to", "a"),
        ("from/d/./", "to/new", "new/a"),
        ("from/d", "to/new", "new/a"),
        ("from/d", "to/new/", "new/a"),
        ("from/link", "to", "link"),
        ("from/link/", "to", "link/a"),
    ];
    for (source, destination, added) in cases {
        let scratch = Scratch::with(&TREE);
        scratch.copy(source, destination).unwrap();
        let mut expected = [added, "here", "old"];
        expected.sort_unstable();
        assert_eq!(scratch.leaves("to"), expected, "{source} to {destination}");
    }
}

#[test]
fn impossible_copies_change_nothing() {
    let cases = [
        ("from/absent", "to", "no such file", "from/absent", true),
        ("from/f/x", "to", "not a directory", "from/f/x", false),
        ("from/f", "to/absent/new", "no such file", "to/absent/new", false),
        ("from/f", "to/absent/", "no such file", "to/absent/", false),
        ("from/f", "to/old/", "not a directory", "to/old/", false),
        ("from/d", "to/old", "a file is in the way", "to/old", false),
        ("from/f", "from/f", "the source and the destination are the same", "from/f", false),
        ("from/f", "from", "the source and the destination are the same", "from/f", false),
        ("from/d", "from", "the source and the destination are the same", "from/d", false),
        ("from/link/", "from", "the source and the destination are the same", "from/link", false),
        ("from/d", "from/d", "a folder would be copied into itself", "from/d/d", false),
        ("from", "from/link/new", "a folder would be copied into itself", "from/link/new", false),
    ];
    for (source, destination, cause, path, source_missing) in cases {
        let scratch = Scratch::with(&TREE);
        let before = scratch.describe("");
        let error = scratch.copy(source, destination).unwrap_err();
        assert_starts(&error, cause, &scratch.at(path));
        assert_eq!(error.is_source_missing(), source_missing, "{error}");
        assert_eq!(scratch.describe(""), before, "{error}");
    }
}

#[test]
fn a_source_inside_its_destination_is_not_written_to() {
    let scratch = Scratch::with(&["to/d/a", "to/d/d/a"]);
    let error = scratch.copy("to/d/.", "to").unwrap_err();
    assert_starts(&error, "a folder would be copied into itself", &scratch.at("to/d"));
    assert_eq!(scratch.read("to/d/a"), "to/d/a");
    assert_eq!(scratch.read("to/a"), "to/d/a");
}
