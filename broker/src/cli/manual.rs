//! `leveret manual`: the man page, from the same definitions as the help.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_mangen::Man;

use super::{Arguments, ctl};

pub fn run() -> Result<()> {
    let (command, mut out) = (Arguments::command().disable_help_subcommand(true), std::io::stdout().lock());
    let page = Man::new(command.clone());
    page.render_title(&mut out)?;
    page.render_name_section(&mut out)?;
    page.render_synopsis_section(&mut out)?;
    for part in command.get_subcommands() {
        let name = part.get_name();
        let help = if name == "ctl" { ctl::help_text() } else { part.clone().render_long_help().to_string() };
        let mut roff = clap_mangen::roff::Roff::new();
        roff.control("SH", [&*format!("LEVERET {}", name.to_uppercase())]).control("nf", []);
        help.lines().for_each(|line| _ = roff.text([clap_mangen::roff::roman(line)]));
        out.write_all(roff.control("fi", []).to_roff().as_bytes())?;
    }
    Ok(())
}
