//! Headless Chromium, driven through its DevTools protocol on a pipe.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{DEADLINE, Talker};

/// It takes the protocol on descriptors 3 and 4, and ends when they close.
const START: &str = r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
const OPTIONS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--window-size=1400,1000",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub fn is_installed() -> bool {
    Command::new("chromium").arg("--version").output().is_ok_and(|it| it.status.success())
}

pub struct Browser {
    chromium: Talker,
    session: Option<Value>,
    /// Whatever it has told of by itself.
    pub events: Vec<Value>,
}

impl Browser {
    pub fn open(home: &Path, url: &str) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", START, "sh"]).args(OPTIONS).env("HOME", home);
        command.arg(format!("--user-data-dir={}", home.display()));
        // It does not start as root otherwise.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let chromium = Talker::start(&mut command, 0);
        let mut browser = Self { chromium, session: None, events: Vec::new() };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let target = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", target)["sessionId"].take());
        for domain in ["Log", "Network", "Page", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Page.navigate", json!({ "url": url }));
        browser
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": params });
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        write!(self.chromium.child.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        let mut reply = self.chromium.until(|message| {
            self.events.extend(message["id"].is_null().then(|| message.clone()));
            message["id"] == 1
        });
        assert_eq!(reply["error"], Value::Null, "{method}");
        reply["result"].take()
    }

    /// In `expression`, `all` lists the elements that match a selector and `text` joins theirs. `list`
    /// is the text of the section with a title.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let expression = format!(
            "{{ const all = (selector) => [...document.querySelectorAll(selector)];
                const text = (selector) => all(selector).map((it) => it.textContent).join(' ');
                const list = (title) => text(`[aria-label='${{title}}'] .list`);
                {expression} }}"
        );
        let how = json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        let mut outcome = self.call("Runtime.evaluate", how);
        assert_eq!(outcome["exceptionDetails"], Value::Null);
        outcome["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait(&mut self, condition: &str) {
        let patience = DEADLINE.as_millis() / 2;
        let outcome = self.evaluate(&format!(
            "new Promise((resolve) => {{
                const look = () => ({condition}) ? resolve(true) : setTimeout(look, 20);
                setTimeout(() => resolve(document.body.innerText), {patience});
                look();
            }})"
        ));
        assert_eq!(outcome, true, "{condition}");
    }

    /// Presses Tab until the focus is on an element for which `selector` holds.
    #[track_caller]
    pub fn tab_to(&mut self, selector: &str) {
        let is_there = format!("document.activeElement.matches({})", json!(selector));
        let is_reached = (0..200).any(|_| {
            self.press(&["Tab"]);
            self.evaluate(&is_there) == true
        });
        assert!(is_reached, "Tab does not reach {selector}");
    }

    pub fn reload(&mut self) {
        let seen = self.events.len();
        self.call("Page.reload", json!({}));
        let is_loaded = |event: &Value| event["method"] == "Page.loadEventFired";
        if !self.events[seen..].iter().any(is_loaded) {
            self.chromium.until(is_loaded);
        }
    }

    pub fn search(&mut self, words: &str) {
        self.evaluate("all('#filter')[0].focus(); all('#filter')[0].select()");
        self.call("Input.insertText", json!({ "text": words }));
    }

    /// Holds all text in the lists and the panel to being whole, on a screen of each size.
    #[track_caller]
    pub fn assert_nothing_is_cut(&mut self) {
        for width in [390, 1920] {
            let screen =
                json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
            self.call("Emulation.setDeviceMetricsOverride", screen);
            let cut = self.evaluate(
                "all('html, .list, .name, .detail, .news, .owner, .figure, dialog, .field, [title]')
                    .filter((it) => it.title || it.scrollWidth > it.clientWidth + 1)
                    .map((it) => it.textContent.slice(0, 80))",
            );
            assert_eq!(cut, json!([]), "at {width} px");
        }
    }

    pub fn press(&mut self, keys: &[&str]) {
        for &key in keys {
            let (code, text) = match key {
                "Tab" => (9, ""),
                "Enter" => (13, "\r"),
                "Escape" => (27, ""),
                _ => (0, if key.len() == 1 { key } else { "" }),
            };
            for stroke in ["keyDown", "keyUp"] {
                let event = json!({ "type": stroke, "key": key, "windowsVirtualKeyCode": code, "text": text });
                self.call("Input.dispatchKeyEvent", event);
            }
        }
    }
}

impl Drop for Browser {
    /// So that it has stopped writing by the time that its folder is removed.
    fn drop(&mut self) {
        drop(self.chromium.child.stdin.take());
        while self.chromium.pieces.recv_timeout(DEADLINE).is_ok() {}
    }
}
