//! The `warren` program: arguments, wiring and terminal output.

mod arguments;
mod check;
mod copy;
mod datasets;
mod demo;
mod discover;
mod drain;
mod in_pod;
mod inspect;
mod kept;
mod kubeconfig;
mod ledgers;
mod local;
mod manifests;
mod nodes;
mod offload;
mod release;
mod roles;
mod run;
mod slurm;
mod stores;
mod target;
mod terminal;

use std::process::ExitCode;

use warren_node::movement::{lookout, worker};

use crate::arguments::{Arguments, Command};

fn main() -> ExitCode {
    dispatch(Arguments::from_command_line().command).unwrap_or_else(|error| {
        match warren_kit::describe(&*error) {
            message if warren_host::logging::is_json() => tracing::error!("{message}"),
            message => terminal::print_error(message),
        }
        ExitCode::FAILURE
    })
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo => return block_on(demo::demo()),
        Command::Run(arguments) => return block_on(run::run(arguments)),
        Command::Release(arguments) => return block_on(release::release(arguments)),
        Command::Inspect(command) => block_on(inspect::run(command))?,
        Command::Slurm(command) => block_on(slurm::run(command))?,
        Command::Check(arguments) => return check::check(&arguments),
        Command::Discover(arguments) => return discover::discover(&arguments),
        Command::Up(arguments) => block_on(local::up(arguments))?,
        Command::Down(arguments) => block_on(local::down(&arguments))?,
        Command::Kept(arguments) => block_on(kept::list(arguments))?,
        Command::Dataset(command) => return block_on(datasets::run(command)),
        Command::Drain(arguments) => block_on(drain::drain(arguments))?,
        Command::Abandon(arguments) => block_on(nodes::abandon(arguments))?,
        Command::Pool(arguments) => block_on(nodes::pool(arguments))?,
        Command::Copy(arguments) => return block_on(copy::copy(arguments)),
        Command::Offload(arguments) => return block_on(offload::run(arguments)),
        Command::Manifests(arguments) => manifests::manifests(arguments)?,
        Command::Kubeconfig(arguments) => block_on(kubeconfig::print(arguments))?,
        Command::Crds(arguments) => manifests::crds(&arguments)?,
        Command::Completions { shell } => arguments::completions::print(shell)?,
        Command::Man { folder } => arguments::manual::write(&folder)?,
        Command::Operator(arguments) => block_on(roles::operator::run(arguments))?,
        Command::Agent(arguments) => {
            if block_on(roles::agent::run(arguments))? == roles::agent::Ending::Renewed {
                roles::agent::start_again()?
            }
        }
        Command::RunWatchdog(watched) => block_on(run::watchdog::serve(watched))?,
        Command::AwaitResults => return block_on(in_pod::await_results()),
        Command::HoldClaims => block_on(in_pod::hold_claims())?,
        Command::CopyWorker => worker::serve()?,
        Command::CopyLookout => lookout::serve()?,
    }
    Ok(ExitCode::SUCCESS)
}

/// One thread is enough: the controllers mostly wait, and what blocks is handed to others.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
