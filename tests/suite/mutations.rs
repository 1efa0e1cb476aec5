//! Mutation fuzzing: a mutated example must either load and evaluate or be rejected, and must never panic.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use baresim::{Domain, Formula, Problem, Result};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::{TempDirectory, resolve_repository_path, run_fuzzer};

/// Fuzzing dictionary: edge-case tokens that the examples do not contain.
const DICTIONARY: &str = "0 1 -1 0.5 1e308 -1e308 1e-320 1e19 -1e19 4294967296 nan inf true (0/0) (1/0) [] [[]] [[1]] \
    [1] q[0:0] q[0:1] x[x>9] A[0:0] A[:,0:0] ones(0) side side[0] 'east' (q>0) (x>1) (A>1) [:] [-1] z[0] q x A p \
    ( ) [ ] { } , : = == != < ** @ - / \" ' \\ \\n \\u0000 \"\"\" # é \u{301} \u{202e} \t \r \n and or not";

fn list_files(directories: [&str; 2]) -> Vec<PathBuf> {
    let entries = directories
        .into_iter()
        .flat_map(|directory| fs::read_dir(resolve_repository_path(directory)).unwrap());
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()));
    paths.sort();
    paths
}

fn load_example_problems() -> Vec<String> {
    let paths = list_files(["examples", "tests/data/problems"]).into_iter();
    let problem_paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "toml"));
    let strip_comments =
        |text: String| String::from_iter(text.split_inclusive('\n').filter(|line| !line.starts_with('#')));
    problem_paths
        .map(|path| strip_comments(fs::read_to_string(path).unwrap().replace("../../../examples/", "")))
        .collect()
}

/// Mutates text at the token level, so that many mutants still parse.
struct Mutator {
    rng: Xoshiro256PlusPlus,
    corpus: Vec<String>,
    dictionary: Vec<&'static str>,
    /// Each function's name and parameter count.
    functions: Vec<(&'static str, usize)>,
}

impl Mutator {
    fn new(corpus: Vec<String>) -> Self {
        let lines = include_str!("../../crates/model/src/expr/prelude.txt").lines();
        let public_definitions = lines.filter(|line| line.starts_with(char::is_alphabetic));
        let signatures = public_definitions.filter_map(|line| line.split_once(')')?.0.split_once('('));
        let functions = signatures.map(|(name, parameters)| (name, parameters.split(',').count())).collect();
        let dictionary = DICTIONARY.split(' ').collect();
        Self { rng: Xoshiro256PlusPlus::seed_from_u64(0), corpus, dictionary, functions }
    }

    fn choose_item<T: Clone>(rng: &mut Xoshiro256PlusPlus, items: &[T]) -> T {
        items.choose(rng).unwrap().clone()
    }

    /// Returns the byte range of up to `max_tokens` consecutive tokens of `text`, chosen at random.
    fn choose_token_range(&mut self, text: &str, max_tokens: usize) -> Range<usize> {
        let is_identifier_char = |character: char| character.is_alphanumeric() || "._".contains(character);
        let delimiters = text.match_indices(|character| !is_identifier_char(character));
        let mut boundaries = Vec::from_iter(
            delimiters.flat_map(|(offset, delimiter)| [offset, offset + delimiter.len()]).chain([text.len()]),
        );
        boundaries.insert(0, 0);
        boundaries.dedup();
        let start_index = self.rng.random_range(0..boundaries.len());
        boundaries[start_index]
            ..boundaries[(start_index + self.rng.random_range(0..=max_tokens)).min(boundaries.len() - 1)]
    }

    fn generate_expression(&mut self, depth: usize) -> String {
        const OPERATORS: [&str; 10] = ["+", "*", "/", "**", "@", "<=", "==", "!=", " or ", " and not "];
        let value_token_count = self.dictionary.iter().position(|&token| token == "(").unwrap();
        match self.rng.random_range(0..if depth == 0 { 2 } else { 6 }) {
            0 => Self::choose_item(&mut self.rng, &["q", "p", "x", "A", "1", "0"]).to_owned(),
            1 => Self::choose_item(&mut self.rng, &self.dictionary[..value_token_count]).to_owned(),
            2 => {
                let operator = Self::choose_item(&mut self.rng, &OPERATORS);
                format!(
                    "({}{operator}{})",
                    self.generate_expression(depth - 1),
                    self.generate_expression(depth - 1)
                )
            }
            3 => format!("{}[{}]", self.generate_expression(depth - 1), self.generate_expression(depth - 1)),
            _ => {
                let (name, parameter_count) = Self::choose_item(&mut self.rng, &self.functions);
                let arguments =
                    Vec::from_iter((0..parameter_count).map(|_| self.generate_expression(depth - 1)));
                format!("{name}({})", arguments.join(", "))
            }
        }
    }

    fn generate_mutant(&mut self) -> String {
        let mut text = Self::choose_item(&mut self.rng, &self.corpus);
        for _ in 0..Self::choose_item(&mut self.rng, &[1, 1, 1, 2, 4]) {
            let (max_tokens, replacement) = match self.rng.random_range(0..6) {
                0 => (8, String::new()),
                1 => (1, Self::choose_item(&mut self.rng, &self.dictionary).to_owned()),
                2 => {
                    let donor_text = Self::choose_item(&mut self.rng, &self.corpus);
                    (4, donor_text[self.choose_token_range(&donor_text, 24)].to_owned())
                }
                mutation_kind => (1, self.generate_expression(mutation_kind - 3)),
            };
            let token_range = self.choose_token_range(&text, max_tokens);
            text.replace_range(token_range, &replacement);
        }
        text
    }

    fn run_fuzzer(mut self, test_input: impl Fn(&str) -> bool) {
        run_fuzzer(|| self.generate_mutant(), |text| test_input(text));
    }
}

fn try_evaluate_problem(build_result: Result<Problem>) -> bool {
    let problem = match build_result {
        Ok(problem) => problem,
        Err(error) => {
            assert!(!error.to_string().is_empty());
            return false;
        }
    };
    let point = vec![1.0 / problem.size() as f64; problem.size()];
    problem.objective_at(&point).unwrap();
    problem.conditions_at(&point).unwrap();
    true
}

#[test]
fn mutated_expressions_do_not_panic() {
    let problems = load_example_problems();
    let strings = problems.iter().flat_map(|text| text.split('"').skip(1).step_by(2));
    let mut corpus = Vec::from_iter(strings.filter(|text| text.contains('q')).map(str::to_owned));
    corpus.extend(vec!["q".to_owned(); corpus.len()]);
    Mutator::new(corpus).run_fuzzer(|text| {
        if let Ok(formula) = Formula::parse(text) {
            formula.evaluate(&vec![0.5; formula.parameters()], &vec![0.5; formula.noises()]).unwrap();
        }
        let builders = [
            Problem::minimize(format!("sum({text})")).size(4),
            Problem::minimize("kl(q, p)").subject_to(text),
        ];
        let accepted = builders.map(|builder| {
            let builder =
                builder.over(Domain::Simplex).data("p", [0.5, 0.25, 0.25, 0.0]).data("x", "arange(4)");
            try_evaluate_problem(
                builder.data("A", "outer(x, p)").labels("side", ["east", "west", "east", "north"]).build(),
            )
        });
        accepted.contains(&true)
    });
}

#[test]
fn mutated_problem_files_do_not_panic() {
    let directory = TempDirectory::with_files(&[]);
    fs::create_dir(directory.resolve_path("data")).unwrap();
    for path in list_files(["examples/data", "tests/data/problems/data"]) {
        fs::copy(&path, directory.resolve_path("data").join(path.file_name().unwrap())).unwrap();
    }
    Mutator::new(load_example_problems())
        .run_fuzzer(|text| try_evaluate_problem(Problem::from_file(directory.write_file("p.toml", text))));
}
