//! The context in which one table is resolved. It collects errors, so that all of them are found.

use std::fmt::Display;
use std::path::Path;

use crate::spec::SecretFiles;
use crate::spec::errors::{ConfigErrors, Error, MAX_ERRORS_PER_TABLE, Scope};
use crate::spec::parse::SpecFile;

pub struct Resolver<'a> {
    file: &'a SpecFile,
    /// The key of the table that is being resolved.
    table: Vec<&'a str>,
    secret_files: SecretFiles,
    errors: Vec<Error>,
}

impl<'a> Resolver<'a> {
    pub fn new(file: &'a SpecFile, table: Vec<&'a str>, secret_files: SecretFiles) -> Self {
        Self {
            file,
            table,
            secret_files,
            errors: Vec::new(),
        }
    }

    /// Hands over the errors. It returns `value` only if the table had none, here or when parsed.
    pub fn finish<T>(self, value: Option<T>, errors: &mut ConfigErrors) -> Option<T> {
        if !self.errors.is_empty() {
            errors.add_all(&Scope::of_key(&self.table), self.errors);
            return None;
        }
        value.filter(|_| !self.file.has_errors_in(&self.table))
    }

    /// Where the table's relative paths start.
    pub fn folder(&self) -> &'a Path {
        self.file.folder()
    }

    pub fn reads_secret_files(&self) -> bool {
        self.secret_files == SecretFiles::Read
    }

    /// Runs `resolve` on the inner table `key`.
    pub fn inside<T>(&mut self, key: &'a str, resolve: impl FnOnce(&mut Self) -> T) -> T {
        self.table.push(key);
        let value = resolve(self);
        self.table.pop();
        value
    }

    /// The value of `result`. If there is none, it reports the problem as that of `key`.
    pub fn check<T>(&mut self, key: &str, result: Result<T, impl Display>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(problem) => {
                self.report(key, problem);
                None
            }
        }
    }

    /// What `convert` makes of `key`, if that is `written` and valid.
    pub fn optional<W, T, E: Display>(
        &mut self,
        key: &str,
        written: Option<W>,
        convert: impl FnOnce(W) -> Result<T, E>,
    ) -> Option<T> {
        self.check(key, convert(written?))
    }

    /// Overwrites `target`, which holds the default, if `key` is `written` and valid.
    pub fn set<W, T, E: Display>(
        &mut self,
        key: &str,
        target: &mut T,
        written: Option<W>,
        convert: impl FnOnce(W) -> Result<T, E>,
    ) {
        if let Some(value) = self.optional(key, written, convert) {
            *target = value;
        }
    }

    pub fn report(&mut self, key: &str, problem: impl Display) {
        self.report_at(&[key], problem);
    }

    /// Reports a problem of a key of an inner table.
    pub fn report_at(&mut self, key: &[&str], problem: impl Display) {
        let key = [&self.table[..], key].concat();
        let error = self.file.error(&key, problem);
        self.add(error);
    }

    /// Reports a problem of the table as a whole, such as a missing key. If parsing removed one of
    /// its keys, that is the likely cause, and it has been reported already.
    pub fn report_table(&mut self, problem: impl Display) {
        if !self.file.is_incomplete(&self.table) {
            self.add(self.file.error(&self.table, problem));
        }
    }

    fn add(&mut self, error: Error) {
        if self.errors.len() < MAX_ERRORS_PER_TABLE {
            self.errors.push(error);
        }
    }
}
