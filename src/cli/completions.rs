/// Not built yet.
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<super::Status> {
    anyhow::bail!("not built yet")
}
