//! `warren status --watch`.

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::Result;
use warren_host::signals::Signals;
use warren_insight::{Observer, Overview, Site};

use super::paint::Screen;
use super::status;
use crate::arguments::Listing;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[K";
const CLEAR_REST: &str = "\x1b[J";

/// Redraws a terminal. Anything else gets the whole overview again whenever it has changed.
pub async fn watch(observer: &Observer<impl Site>, output: Listing) -> Result<()> {
    let (mut signals, mut last) = (Signals::listen()?, String::new());
    loop {
        let (overview, screen) = (Overview::of(&observer.graph()), Screen::of_stdout());
        let text = || status::render(&overview, observer.site().option(), &screen);
        // What has to differ for the next to be written, and what is written then.
        let (gist, frame) = match (output, screen.size) {
            (Listing::Text, Some(_)) if std::env::var("TERM").is_ok_and(|it| it != "dumb") => {
                let lines = text().replace('\n', &format!("\n{CLEAR_LINE}"));
                let frame = format!("{HOME}{CLEAR_LINE}{lines}{CLEAR_REST}");
                (frame.clone(), frame)
            }
            (Listing::Text, _) => {
                let time = overview.time.strftime("%F %T UTC");
                (timeless(&overview)?, format!("--- {time}\n{}", text()))
            }
            (Listing::Json, _) => (timeless(&overview)?, serde_json::to_string(&overview)? + "\n"),
        };
        if gist != last {
            let mut out = io::stdout().lock();
            match out.write_all(frame.as_bytes()).and_then(|()| out.flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                outcome => outcome?,
            }
            last = gist;
        }
        tokio::select! {
            () = tokio::time::sleep(LOOK_EVERY) => {}
            _ = signals.next() => return Ok(()),
        }
    }
}

fn timeless(overview: &Overview) -> Result<String> {
    let mut json = serde_json::to_value(overview)?;
    json["time"].take();
    Ok(json.to_string())
}
