//! The records as TOML.

use anyhow::Result;

use super::file_camera::flattened;
use super::{Records, Section, login};
use crate::spec::Spec;

#[derive(Clone, Copy, PartialEq)]
pub enum Passwords {
    /// Also hides the path and the query of each URL.
    Hide,
    Include,
}

impl Records {
    /// Tables for a config file.
    pub fn to_toml(&self, passwords: Passwords) -> Result<String> {
        let mut text = String::from("# The streams and alerts that sightd's API has stored.\n");
        if passwords == Passwords::Hide {
            text += "# Passwords are left out, and `***` stands for a URL's path, which may hold one.\n\
                     # `sightd export --with-passwords` writes both.\n";
        }
        for (name, keys, _) in self.iter(Section::Streams) {
            text += "\n";
            if !keys.contains_key("url") {
                text += &format!("# These keys belong in the config file that defines `{name}`.\n");
            }
            for (key, _) in flattened(keys).filter(|(_, value)| value.is_null()) {
                text += &format!("# Remove `{key}` there.\n");
            }
            let spec = match passwords {
                Passwords::Hide => login::shown(keys).to_spec(Section::Streams, name)?,
                Passwords::Include => keys.to_spec(Section::Streams, name)?,
            };
            let mut table = Spec::default();
            table.streams.insert(name.clone(), spec);
            text += table.to_toml_with_secrets()?.expose();
        }
        for (name, keys, _) in self.iter(Section::Alerts) {
            let mut table = Spec::default();
            table
                .alerts
                .insert(name.clone(), keys.to_spec(Section::Alerts, name)?);
            text += &format!("\n{}", toml::to_string(&table)?);
        }
        Ok(text)
    }
}
