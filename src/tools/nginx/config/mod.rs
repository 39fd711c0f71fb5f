//! A configuration as a tree of directives, with every `include` replaced by what it names.

mod directive;
mod files;
mod scope;
mod syntax;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

pub use self::directive::Directive;
use self::files::Files;
pub use self::scope::Scope;
use self::syntax::{Ending, Lexer};
use super::output::Report;

/// The deepest nesting of blocks and includes together. It bounds every recursion over the tree.
const MAX_DEPTH: usize = 64;
const MAX_DIRECTIVES: usize = 1_000_000;
const MAX_INCLUDES: usize = 50_000;
/// Files that come with nginx and hold no limit. It does not matter if they are missing.
const STOCK_FILES: [&str; 6] =
    ["mime.types", "fastcgi_params", "fastcgi.conf", "proxy_params", "scgi_params", "uwsgi_params"];

struct Loader<'a> {
    files: Files,
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    directives: usize,
    includes: usize,
    report: &'a Report,
}

/// Returns a nameless block that holds the main file, and the folder that its relative paths start from.
pub fn load(path: &Path, report: &Report) -> anyhow::Result<(Directive, PathBuf)> {
    let (files, main, text) = Files::open(path).with_context(|| path.display().to_string())?;
    let file = files.label(&main).into();
    let mut loader = Loader { files, open: Vec::new(), directives: 0, includes: 0, report };
    let folder = main.parent().map(Path::to_owned).unwrap_or_default();
    Ok((Directive { file, line: 1, block: loader.file(main, &text, 0)?, ..Directive::default() }, folder))
}

impl Loader<'_> {
    fn file(&mut self, path: PathBuf, text: &str, depth: usize) -> anyhow::Result<Vec<Directive>> {
        let mut lexer = Lexer::new(self.files.label(&path).into(), text);
        self.open.push(path);
        let directives = self.block(&mut lexer, None, depth)?;
        self.open.pop();
        Ok(directives)
    }

    fn block(
        &mut self,
        lexer: &mut Lexer<'_>,
        parent: Option<&Directive>,
        depth: usize,
    ) -> anyhow::Result<Vec<Directive>> {
        let mut directives = Vec::new();
        loop {
            let (mut directive, ending) = lexer.statement()?;
            let place = directive.place();
            match (ending, parent) {
                (Ending::Close, Some(_)) | (Ending::File, None) => return Ok(directives),
                (Ending::Close, None) => bail!("{place}: this `}}` closes no block"),
                (Ending::File, Some(parent)) => bail!("{}: `{parent}` has no closing `}}`", parent.place()),
                (Ending::Semicolon | Ending::Open, _) => {}
            }
            self.directives += 1;
            directive.id = self.directives;
            ensure!(self.directives <= MAX_DIRECTIVES, "{place}: more than {MAX_DIRECTIVES} directives");
            ensure!(depth < MAX_DEPTH, "{place}: blocks and includes nest more than {MAX_DEPTH} deep");
            match ending {
                Ending::Open if directive.name.ends_with("_by_lua_block") => lexer.skip_lua(&directive)?,
                Ending::Open => directive.block = self.block(lexer, Some(&directive), depth + 1)?,
                _ if directive.name == "include" => {
                    directives.append(&mut self.include(&directive, depth + 1)?);
                    continue;
                }
                _ => {}
            }
            directives.push(directive);
        }
    }

    fn include(&mut self, include: &Directive, depth: usize) -> anyhow::Result<Vec<Directive>> {
        let place = include.place();
        let mut directives = Vec::new();
        let paths = self.files.find(include.arg(0)).unwrap_or_else(|cause| {
            self.report_unreadable(include, &cause);
            Vec::new()
        });
        self.includes += paths.len().max(1);
        ensure!(self.includes <= MAX_INCLUDES, "{place}: more than {MAX_INCLUDES} includes");
        for path in paths {
            if let Some(start) = self.open.iter().position(|open| *open == path) {
                let names = self.open[start..].iter().chain([&path]).map(|it| self.files.label(it));
                bail!("{place}: include loop: {}", Vec::from_iter(names).join(" includes "));
            }
            match self.files.read(&path).with_context(|| place.clone())? {
                Ok(text) => directives.append(&mut self.file(path, &text, depth)?),
                Err(cause) => self.report_unreadable(include, &cause),
            }
        }
        Ok(directives)
    }

    fn report_unreadable(&self, include: &Directive, cause: &std::io::Error) {
        if !STOCK_FILES.iter().any(|name| Path::new(include.arg(0)).ends_with(name)) {
            let advice = "Import the output of `nginx -T`, which holds every file.";
            self.report.gap(include, format!("It may hold limits, and cannot be read: {cause}. {advice}"));
        }
    }
}
