//! Object stores on the command line.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use warren_mover::objects::Store;
use warren_mover::s3::{self, Address, Variables};
use warren_mover::{Confined, Followed, Staging};

use crate::arguments::copies::Copy;

/// Checks the URL of a server.
pub fn endpoint(url: &str) -> Result<String, &'static str> {
    let advice = "give the server alone, as in https://s3.example.org or http://10.0.0.5:9000";
    s3::is_endpoint(url).then(|| url.into()).ok_or(advice)
}

/// The path as an address, if it is meant as one.
pub fn address_in(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| s3::is_address(text))
}

/// What `warren copy` has to do, if one end is in an object store.
pub fn staging_for(arguments: &Copy) -> Result<Option<(Store, Staging)>> {
    let mut staging = Staging {
        excluded: arguments.excluded.clone(),
        followed: Followed::Files,
        create_destination: true,
        verifies: arguments.verify,
        ..Staging::default()
    };
    let confined =
        |text| Address::parse(text).map(Confined::from).map_err(|it| anyhow!("{text} {it}"));
    match [&arguments.source, &arguments.destination].map(|path| address_in(path)) {
        [None, None] => return Ok(None),
        [Some(_), Some(_)] => bail!("only one end of a copy can be in an object store"),
        // No shell can match a pattern there.
        [Some(text), None] => {
            let path = warren_directive::path::Path::in_store(text, false)
                .map_err(|it| anyhow!("{text} {it}"))?;
            staging.source = Address::parse(&path.plain)?.into();
            (staging.pattern, staging.destination) = (path.pattern, local(&arguments.destination)?);
        }
        [None, Some(text)] => {
            (staging.source, staging.destination) = (local(&arguments.source)?, confined(text)?)
        }
    }
    Ok(Some((Store { is_update: arguments.update, ..own_store()? }, staging)))
}

fn local(path: &Path) -> Result<Confined> {
    let path = crate::offload::absolute(path)?;
    Ok(Confined {
        root: "/".into(),
        path: path.strip_prefix('/').filter(|it| !it.is_empty()).unwrap_or("/").into(),
    })
}

/// The server and the credentials that the user's other tools have.
fn own_store() -> Result<Store> {
    let variables = Variables::of(|name| env::var(name).ok()).resolved("/".as_ref())?;
    let url = variables.endpoint().context(
        "set AWS_ENDPOINT_URL to the object store, which for Amazon's own is https://s3.REGION.amazonaws.com",
    )?;
    ensure!(
        s3::is_endpoint(url),
        "AWS_ENDPOINT_URL has to be a server alone, as in https://s3.example.org"
    );
    let bundle =
        env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()).map(std::fs::read_to_string);
    Ok(Store {
        endpoint: url.into(),
        region: variables.region().map(String::from),
        certificates: bundle.transpose().context("cannot read AWS_CA_BUNDLE")?.unwrap_or_default(),
        keys: variables.keys()?,
        ..Store::default()
    })
}
