use super::*;

#[test]
fn a_template_sees_only_what_matched_in_order() {
    let (outputs, problems) = run(r#"
      - labelsTemplate: "
          {{ range $i, $e := .cpu.cpuid }}f{{ $i }}={{ .Name }}\r\n{{ end }}
          {{ range .kernel.config }}  {{ .Name }}={{ .Value }}  \n\n{{ end }}
          {{ range .pci.device }}pci-{{ .vendor }}={{ .class }}\n{{ end }}"
        labels: { X86: fixed }
        matchFeatures:
          - { feature: cpu.cpuid, matchExpressions: { SSE: { op: Exists } } }
          - { feature: cpu.cpuid, matchName: { op: InRegexp, value: [AVX] } }
          - feature: kernel.config
            matchExpressions: { KVM: { op: Exists }, X86: { op: Exists }, Q: { op: DoesNotExist } }
          - { feature: pci.device, matchName: { op: In, value: [sriov_totalvfs] } }
    "#);
    assert_eq!(problems, "");
    let expected = "KVM=m Q= X86=fixed f0=SSE f1=AVX f2=AVX10_VERSION f3=AVX2 pci-8086=0200";
    assert_eq!(shown(&outputs.labels), expected);
}

#[test]
fn a_template_runs_for_each_alternative_then_for_the_terms() {
    let named =
        |name| format!("[{{ feature: cpu.cpuid, matchName: {{ op: In, value: [{name}] }} }}]");
    let [sse, absent, avx2, avx] = ["SSE", "Q", "AVX2", "AVX"].map(named);
    let (outputs, problems) = run(&format!(
        r#"
      - labelsTemplate: "{{{{ range .cpu.cpuid }}}}{{{{ .Name }}}}=1\nlast={{{{ .Name }}}}{{{{ end }}}}"
        varsTemplate: v=a=b
        matchFeatures: {avx}
        matchAny: [{{ matchFeatures: {sse} }}, {{ matchFeatures: {absent} }}, {{ matchFeatures: {avx2} }}]
      - labelsTemplate: never=1
      - labels: {{ var: seen }}
        matchFeatures: [{{ feature: rule.matched, matchExpressions: {{ v: {{ op: In, value: [a=b] }} }} }}]
    "#
    ));
    assert_eq!(problems, "");
    assert_eq!(shown(&outputs.labels), "AVX=1 AVX2=1 SSE=1 last=AVX var=seen");
}

#[test]
fn functions_give_what_go_and_sprig_give() {
    let cases = [
        (r#"(.pci.device | first).class | trim | substr 0 63"#, "0302"),
        (r#".pci.device | len"#, "2"),
        (r#"index .pci.device 0 "sriov_totalvfs" | eq """#, "true"),
        (r#"printf "%03d-%s-%v" 7 "a" (list 1 2)"#, "007-a-[1 2]"),
        (r#"print 1 2 "a" (println "b") (html "<") (js "'") (urlquery " ")"#, "1 2ab\n&lt;\\'+"),
        (r#"list (slice "abc" 1) (slice (list 1 2 3) 0 2)"#, "[bc [1 2]]"),
        (r#""-_a B_" | trimAll "_-" | nospace | upper | trimPrefix "A" | lower"#, "b"),
        (r#""a.b.c" | trimSuffix ".c" | replace "." "_" | repeat 2"#, "a_ba_b"),
        (
            r#"list (contains "b" "abc") (hasPrefix "b" "abc") (hasSuffix "c" "abc")"#,
            "[true false true]",
        ),
        (
            r#"list (trunc 2 "abc") (trunc -2 "abc") (trunc 9 "abc") (trunc 2 "aé")"#,
            "[ab bc abc a]",
        ),
        (r#"list (substr -1 2 "abc") (substr 1 -1 "abc")"#, "[ab bc]"),
        (
            r#"cat (quote "a" 1) (squote "b") (toString 2) (toStrings (list 3))"#,
            r#""a" "1" 'b' 2 [3]"#,
        ),
        (r#"splitList "," "b,,a" | sortAlpha | join "+""#, "+a+b"),
        (r#"list (split "." "5.4")._1 (splitList "" "ab")"#, "[4 [a b]]"),
        (r#"sha256sum "abc" | trunc 8"#, "ba7816bf"),
        (
            r#"list (atoi "010") (int "010") (int64 "-0x10") (int "2.0") (int "x") (int 2.9)"#,
            "[10 8 -16 2 0 2]",
        ),
        (
            r#"list (add 1 "2" 3) (add1 1) (sub 1 3) (mul 2 3 4) (div 7 2) (mod 7 2)"#,
            "[6 2 -2 24 3 1]",
        ),
        (r#"list (max 1 3 2) (min 2 1) (add1 9223372036854775807)"#, "[3 1 -9223372036854775808]"),
        (
            r#"list (until 2) (until -2) (untilStep 1 6 2) (untilStep 0 5 0)"#,
            "[[0 1] [0 -1] [1 3 5] []]",
        ),
        (
            r#"list (default "d" "") (default "d" "v") (coalesce 0 "" "c") (empty list)"#,
            "[d v c true]",
        ),
        (r#"list (ternary 1 2 true) (ternary 1 2 false) (all 1 0) (any 1 0)"#, "[1 2 false true]"),
        (r#"list (last (until 3)) (rest (until 3)) (initial (until 3))"#, "[2 [1 2] [0 1]]"),
        (r#"concat (append (list 1) 2) (prepend (list 1) 0) | uniq | reverse"#, "[0 2 1]"),
        (
            r#"list (compact (until 2)) (has 1 (until 2)) (without (until 4) 1 2)"#,
            "[[1] true [0 3]]",
        ),
        (
            r#"$d := dict "b" 2 "a" 1 }}{{ list (keys $d) (values $d) (get $d "a")"#,
            "[[a b] [1 2] 1]",
        ),
        (r#"$d := dict "a" 1 "b" 2 }}{{ list (pick $d "a") (omit $d "a")"#, "[map[a:1] map[b:2]]"),
        (r#"list (hasKey dict "a") (pluck "a" (dict "a" 1) dict)"#, "[false [1]]"),
        (r#"list (regexMatch "^a" "ba") (regexFind "[0-9]+" "a12b3")"#, "[false 12]"),
        (r#"list (regexFindAll "[0-9]" "1a23" 2) (regexSplit "-+" "a--b-c" 2)"#, "[[1 2] [a b-c]]"),
        (r#"list (regexSplit "" "ab" -1) (regexSplit "-" "-a-" -1)"#, "[[a b] [ a ]]"),
        (r#"regexReplaceAll "a(x*)b" "-ab-axxb-" "${1}W""#, "-W-xxW-"),
        (r#"regexReplaceAllLiteral (regexQuoteMeta ".") "a.b" "$1""#, "a$1b"),
        (r#"semverCompare ">=5.4" "6.1""#, "true"),
        (r#"define "a" }}<{{ . }}>{{ end }}{{ template "a" 1"#, "<1>"),
        (
            r#"range 9 }}{{ if eq . 1 }}{{ continue }}{{ else if eq . 3 }}{{ break }}{{ end }}{{ . }}{{ end -"#,
            "02",
        ),
    ];
    for (action, expected) in cases {
        let text = format!("{{{{ {action} }}}}").replace("- }}", "-}}");
        assert_eq!(render(&text).as_deref(), Ok(expected), "{action}");
    }
}

#[test]
fn version_ranges() {
    let cases = [
        (">= 1.2, <2", "1.2.0", "2.0.0"),
        (">1.2", "1.3.0", "1.2.9"),
        ("<=1.2", "1.2.9", "1.3.0"),
        ("1.x || 3", "3.4", "2"),
        ("!=1.2.3", "1.2.4", "v1.2.3"),
        ("~1.2.3", "1.2.9", "1.3.0"),
        ("^1.2", "1.9", "1.1"),
        ("^0.2.3", "0.2.4", "0.3.0"),
        ("1 - 2.3", "2.3.9", "2.4"),
        (">=5", "5.4.0", "5.4.0-generic"),
        (">=5.4.0-0", "5.4.0-generic", "5.3.9-generic"),
    ];
    for (range, inside, outside) in cases {
        let answers = [inside, outside].map(|version| version::satisfies(range, version));
        assert_eq!(answers, [Ok(true), Ok(false)], "{range}");
    }
    for range in ["", "><1", ">=1.0.0-rc1", "one"] {
        assert!(version::satisfies(range, "1").is_err(), "{range}");
    }
}

#[test]
fn a_faulty_template_says_why() {
    let cases = [
        ("{{ .usb.device }}", "there is no .usb"),
        ("{{ range .pci.device }}{{ .sriov_totalvfs }}{{ end }}", "there is no .sriov_totalvfs"),
        ("{{ range .pci.device }}a=b", "exactly one end"),
        ("a=b{{ end }}c=d", "exactly one end"),
        ("{{ 1 }}{{ else }}", "exactly one end"),
        ("\n{{ (1 }}", "line 2"),
        ("{{ env \"HOME\" }}", "not supported: env"),
        ("{{ print (randInt 1 9).x }}", "not supported: randInt"),
        ("{{ template \"a\" }}", "\"a\" is not defined"),
        ("{{ define \"a\" }}1{{ end }}{{ define \"a\" }}2{{ end }}", "defined twice"),
        ("{{ upper 1 }}", "upper: argument 1 must be a string"),
        ("{{ trunc 1 }}", "trunc: it takes 2 arguments, not 1"),
        ("{{ div 1 0 }}", "other than 0"),
        ("{{ substr 5 9 \"abc\" }}", "a place in the string"),
        ("{{ fail \"no GPU\" }}", "no GPU"),
    ];
    for (text, expected) in cases {
        assert_says(&render(text).unwrap_err(), expected);
    }
}
