//! The environment variables of debuginfod-client-config(7).

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::elfutils_cache::ElfutilsCache;

/// A server may have to unpack a large package before it sends its first byte.
const DEFAULT_TIMEOUT_SECONDS: u64 = 90;
const DEFAULT_MISS_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct Settings {
    pub servers: Vec<Server>,
    /// For a server's answer, and then for each piece of the file.
    pub timeout: Option<Duration>,
    /// For one file, from asking to its last byte.
    pub max_time: Option<Duration>,
    pub max_size: Option<u64>,
    /// The folders of the certificates that `ima:enforcing` trusts.
    pub ima_folders: Vec<PathBuf>,
    pub elfutils_cache: Option<ElfutilsCache>,
}

#[derive(Debug)]
pub(super) struct Server {
    pub url: String,
    pub enforces_ima: bool,
    /// After one failure a server is left alone, so that a run waits for it only once.
    pub failed: AtomicBool,
}

impl Settings {
    pub fn read(variable: impl Fn(&str) -> Option<OsString>) -> Option<Self> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let urls = variable("DEBUGINFOD_URLS")?;
        // Zero or less means no limit.
        let limit = |name, default| {
            let number = variable(name).and_then(|it| it.to_str()?.trim().parse::<i64>().ok());
            number.map_or(default, |it| u64::try_from(it).ok().filter(|&it| it > 0))
        };
        let folders = variable("DEBUGINFOD_IMA_CERT_PATH").unwrap_or_default();
        Some(Self {
            servers: servers(&urls.to_string_lossy()),
            timeout: limit("DEBUGINFOD_TIMEOUT", Some(DEFAULT_TIMEOUT_SECONDS))
                .map(Duration::from_secs),
            max_time: limit("DEBUGINFOD_MAXTIME", None).map(Duration::from_secs),
            max_size: limit("DEBUGINFOD_MAXSIZE", None),
            ima_folders: std::env::split_paths(&folders).collect(),
            elfutils_cache: ElfutilsCache::locate(variable),
        })
    }

    /// For how long a server is not asked again for a file that it lacked.
    pub fn miss_lifetime(&self) -> Duration {
        let chosen = (self.elfutils_cache.as_ref()).and_then(ElfutilsCache::miss_lifetime);
        chosen.unwrap_or(DEFAULT_MISS_LIFETIME)
    }
}

impl Server {
    /// The URL without the password that may precede an `@`.
    pub fn name(&self) -> &str {
        self.url.rsplit('@').next().unwrap_or_default()
    }
}

/// An `ima:` word sets the policy of the URLs after it.
fn servers(urls: &str) -> Vec<Server> {
    let (mut servers, mut enforces_ima) = (Vec::<Server>::new(), false);
    for word in urls.split_whitespace() {
        if let Some(policy) = word.strip_prefix("ima:") {
            // A misspelt policy must not turn verification off.
            enforces_ima = policy != "ignore";
            continue;
        }
        let (scheme, rest) = word.split_once("://").unwrap_or(("http", word));
        let scheme = scheme.to_ascii_lowercase();
        let url = format!("{scheme}://{}", rest.trim_end_matches('/'));
        if let Some(known) = servers.iter_mut().find(|server| server.url == url) {
            known.enforces_ima |= enforces_ima;
        } else if scheme == "http" || scheme == "https" {
            servers.push(Server {
                url,
                enforces_ima,
                failed: AtomicBool::new(false),
            });
        }
    }
    servers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_holds_for_the_urls_after_it() {
        let urls = "a:1 http://b ima:enforcing HTTPS://c/ http://b/ ima:ignore file:///d http://e ima:enforce http://f";
        let found = servers(urls).into_iter();
        let found = found.map(|server| format!("{} {}", server.url, server.enforces_ima));
        assert_eq!(
            Vec::from_iter(found).join(", "),
            "http://a:1 false, http://b true, https://c true, http://e false, http://f true"
        );
    }

    #[test]
    fn the_time_out_is_90_seconds_unless_a_number_says_otherwise() {
        for (text, seconds) in [
            ("", Some(90)),
            ("soon", Some(90)),
            ("7", Some(7)),
            ("0", None),
            ("-1", None),
        ] {
            let settings = Settings::read(|name| match name {
                "DEBUGINFOD_URLS" => Some("http://a".into()),
                "DEBUGINFOD_TIMEOUT" => Some(text.into()),
                _ => None,
            });
            assert_eq!(settings.unwrap().timeout, seconds.map(Duration::from_secs));
        }
    }
}
