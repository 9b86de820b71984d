//! `warren demo`.

mod features;
mod gpu;
mod metal;
mod tpu;

use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use warren_host::command::is_installed;
use warren_host::signals::Signals;
use warren_kit::{Cluster, connect};
use warren_local::{Folder, Programs, Request};
use warren_pool::obstacle_to_file_pool;
use warren_tpu::simulation::Simulation;

use crate::arguments::{Place, Run};
use crate::terminal::say;
use crate::{local, run};

const DEADLINE: Duration = Duration::from_secs(60);
const COMMAND: &str = r#"cd "$DW_JOB_scratch" && df -hT . && sha256sum input/* > result"#;

pub async fn demo() -> Result<ExitCode> {
    // First, while Ctrl-C can still simply end the process.
    Programs::find(&mut local::display())?;
    // Not /tmp, which is often memory, and too small for the job's file system.
    let parent = std::env::var_os("TMPDIR").unwrap_or_else(|| "/var/tmp".into());
    let place = tempfile::Builder::new().prefix("warren-demo-").tempdir_in(parent);
    let mut place = place.context("cannot make a temporary folder; set TMPDIR")?;
    let (folder, data) =
        (Folder::new(Some(&place.path().join("cluster")))?, place.path().join("data"));
    ensure!(
        !data.to_string_lossy().contains(char::is_whitespace),
        "a directive cannot hold a space, and TMPDIR has one"
    );
    fs::create_dir_all(data.join("input"))?;
    for (name, byte) in [("alpha", b'a'), ("beta", b'b'), ("gamma", b'c')] {
        fs::write(data.join("input").join(name), vec![byte; 8 << 20])?;
    }

    let (mut signals, cloud) = (Signals::listen()?, Simulation::start()?);
    let request = Request {
        globals: vec![data.clone()],
        environment: tpu::environment(&cloud),
        ..Request::default()
    };
    say(format_args!("$ warren up --global {}", data.display()));
    let outcome = tokio::select! {
        started = local::start(&folder, &request) => started,
        _ = signals.next() => Err(anyhow::anyhow!("interrupted")),
    };
    let outcome = async {
        outcome?;
        tokio::select! {
            shown = show_families(&folder) => shown?,
            _ = signals.next() => anyhow::bail!("interrupted"),
        }
        show_jobs(&folder, &data).await
    }
    .await;

    say("\n$ warren down --purge");
    // If anything is still mounted in there, removing the folder would reach into it.
    place.disable_cleanup(true);
    warren_local::purge(&folder)?;
    place.close()?;
    say("Stopped, and deleted");
    outcome
}

async fn show_families(folder: &Folder) -> Result<()> {
    let mut cluster = Cluster::new(connect(Some(&folder.kubeconfig())).await?);
    features::show(&mut cluster).await?;
    gpu::show(&mut cluster).await?;
    metal::show(&mut cluster).await?;
    tpu::show(&mut cluster).await
}

async fn show_jobs(folder: &Folder, data: &Path) -> Result<ExitCode> {
    let status = show_job(folder, data, "xfs").await?;
    let has_moosefs = ["mfsmaster", "mfschunkserver", "mfsmount"].into_iter().all(is_installed);
    if status == ExitCode::SUCCESS && has_moosefs && obstacle_to_file_pool().is_none() {
        return show_job(folder, data, "shared").await;
    }
    Ok(status)
}

async fn show_job(folder: &Folder, data: &Path, storage_type: &str) -> Result<ExitCode> {
    let is_shared = storage_type == "shared";
    let out = data.join(if is_shared { "shared" } else { "out" });
    let directives = vec![
        format!("jobdw type={storage_type} capacity=1GiB name=scratch"),
        format!("copy_in source={}/input destination=$DW_JOB_scratch", data.display()),
        format!("copy_out source=$DW_JOB_scratch/result destination={}/", out.display()),
    ];
    say("\n$ warren run \\");
    directives.iter().for_each(|directive| say(format_args!("    --dw '{directive}' \\")));
    say(format_args!("    -- sh -c '{COMMAND}'"));
    let status = run::run(Run {
        place: Place { dir: Some(folder.path().into()) },
        directives,
        user: None,
        node: None,
        nodes: NonZeroUsize::MIN,
        no_wait: false,
        script: None,
        command: ["sh", "-c", COMMAND].map(Into::into).into(),
    })
    .await?;

    if status == ExitCode::SUCCESS {
        // Each compute's own storage is saved in a folder of its own.
        for entry in fs::read_dir(out)? {
            let result = if is_shared { entry?.path() } else { entry?.path().join("result") };
            say(format_args!("\n$ cat {}", result.display()));
            std::io::copy(&mut fs::File::open(result)?, &mut std::io::stdout())?;
        }
    }
    Ok(status)
}
