//! Completions and colour. The examples in `--help` are tested beside their text.

use std::process::Command;

use super::{folder_with, offline};
use crate::support::{Ran, WARREN, assert_holds};

/// Does what bash does at a Tab after the words in its arguments.
const COMPLETE: &str = r#"
    source <("$0" completions bash)
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    _warren warren "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[*]}"
"#;

pub fn bash_completes_commands_options_and_values() {
    for (typed, offered) in [
        ("warren ch", "check"),
        // Not the hidden command for a copy's worker.
        ("warren cop", "copy"),
        ("warren down --pu", "--purge"),
        ("warren crds -o ", "yaml json"),
    ] {
        let mut bash = Command::new("bash");
        let ran = Ran::from_running(bash.args(["-c", COMPLETE, WARREN]).args(typed.split(' ')));
        assert_eq!(ran.ends(0).stdout.trim(), offered, "{typed}");
    }
    for shell in ["zsh", "fish"] {
        let ran = Ran::from_running(Command::new(WARREN).args(["completions", shell]));
        assert_holds(&ran.ends(0).stdout, "stage-out");
    }
}

pub fn no_color_beats_forced_colour() {
    let folder = folder_with(&[("a.yaml", "[")]);
    let commands: [(&[&str], _); 3] = [
        (&["check", "a.yaml"], "a.yaml"),
        (&["check", "--help"], "Examples:\n  warren check"),
        (&["chek"], "check"),
    ];
    for (arguments, words) in commands {
        let has_colour = |variables: &[&str]| {
            let mut command = offline(folder.path(), arguments);
            let ran = Ran::from_running(command.envs(variables.iter().map(|name| (name, "1"))));
            let shown = ran.stdout + &ran.stderr;
            assert_holds(&shown, words);
            shown.contains('\x1b')
        };
        let settings: [&[&str]; 3] = [&[], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]];
        assert_eq!(settings.map(has_colour), [false, true, false], "{arguments:?}");
    }
}
