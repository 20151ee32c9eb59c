//! From a file to examples of tokens.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

/// The second example is held out, and every tenth after it, until they have so many tokens.
const MOST_HELD_OUT: usize = 4096;

#[derive(Debug, PartialEq)]
pub enum Document {
    Text(String),
    Pairs(Vec<Pair>),
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Pair {
    prompt: String,
    completion: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        let is_json = path.extension().is_some_and(|ending| {
            ["json", "jsonl", "ndjson"].iter().any(|known| ending.eq_ignore_ascii_case(known))
        });
        let document =
            std::fs::read(path).map_err(Into::into).and_then(|bytes| Self::parse(&bytes, is_json));
        document.with_context(|| format!("cannot read {path:?}"))
    }

    /// Blank lines are left out. The lines are JSON if the file's name says so, or if most of them are pairs.
    fn parse(bytes: &[u8], is_json: bool) -> Result<Self> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let text = text.replace("\r\n", "\n");
        let lines = Vec::from_iter(
            (1..).zip(text.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty()),
        );
        if let Some((number, _)) = lines.iter().find(|(_, line)| {
            line.contains('\0') || is_malformed && line.contains(char::REPLACEMENT_CHARACTER)
        }) {
            bail!("line {number} is not UTF-8 text: save the file as UTF-8");
        }
        let pair = |&(number, line): &(usize, &str)| {
            serde_json::from_str(line).map_err(|error| {
                // The parser has seen only this line, and so always calls it line 1.
                let cause = error.to_string().replace(" at line 1 column ", " at column ");
                anyhow!(
                    "line {number} is not a JSON object with a `prompt` and a `completion`: {cause}"
                )
            })
        };
        let pairs: Vec<Result<Pair>> = lines.iter().map(pair).collect();
        let objects = lines
            .iter()
            .filter(|(_, line)| line.trim_start().starts_with('{') && line.contains("\"prompt\""))
            .count();
        if is_json || 2 * objects >= lines.len() {
            return pairs.into_iter().collect::<Result<_>>().map(Self::Pairs);
        }
        Ok(Self::Text(Vec::from_iter(lines.into_iter().map(|(_, line)| line)).join("\n")))
    }
}

/// Each token after the first `prompt` is a label. There is at least one of each.
#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    pub tokens: Vec<u32>,
    pub prompt: usize,
}

pub struct Corpus {
    pub training: Vec<Example>,
    pub held_out: Vec<Example>,
}

impl Corpus {
    /// No example has more than `context` tokens before its last.
    pub fn new(
        document: &Document,
        encode: impl Fn(&str) -> Result<Vec<u32>>,
        end_of_text: u32,
        context: usize,
    ) -> Result<Self> {
        // The windows of one pair stay together, so that none is held out while another is learnt.
        let groups: Vec<Vec<Example>> = match document {
            Document::Text(text) => {
                let tokens = encode(text)?;
                let context = context.min(tokens.len() / 2).max(1);
                windows(&tokens, 1, context).into_iter().map(|window| vec![window]).collect()
            }
            Document::Pairs(pairs) => {
                let of_pair = |Pair { prompt, completion }: &Pair| {
                    let (mut prompt, completion) = (encode(prompt)?, encode(completion)?);
                    // The completion's first token must be predicted from something.
                    prompt.extend(prompt.is_empty().then_some(end_of_text));
                    // A long prompt loses its start, and leaves the completion up to half of the context.
                    let kept = prompt.len().min(context - completion.len().min(context / 2));
                    Ok(windows(
                        &[&prompt[prompt.len() - kept..], &completion, &[end_of_text]].concat(),
                        kept,
                        context,
                    ))
                };
                pairs.iter().map(of_pair).collect::<Result<_>>()?
            }
        };
        ensure!(
            groups.len() >= 2,
            "it is too short: there must be one example to learn and one to hold out"
        );
        let (mut training, mut held_out) = (Vec::new(), Vec::<Example>::new());
        for (place, group) in groups.into_iter().enumerate() {
            let is_held_out = place % 10 == 1
                && held_out.iter().map(|example| example.tokens.len()).sum::<usize>()
                    < MOST_HELD_OUT;
            if is_held_out { &mut held_out } else { &mut training }.extend(group);
        }
        Ok(Self { training, held_out })
    }
}

/// Each window begins with the last token of the one before, so that every label is in one.
fn windows(tokens: &[u32], prompt: usize, context: usize) -> Vec<Example> {
    let window = |start: usize| Example {
        tokens: tokens[start..tokens.len().min(start + context + 1)].to_vec(),
        prompt: prompt.saturating_sub(start).max(1),
    };
    (0..tokens.len().saturating_sub(1)).step_by(context).map(window).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAIRS: &str = "{\"prompt\": \"ab\", \"completion\": \"c\"}\n{\"completion\": \"dé\", \"prompt\": \"\", \"id\": 2}";

    fn corpus(text: &str, context: usize) -> Result<Corpus> {
        let letters = |text: &str| Ok(text.chars().map(u32::from).collect());
        Corpus::new(&Document::parse(text.as_bytes(), false)?, letters, 0, context)
    }

    fn example(tokens: &str, prompt: usize) -> Example {
        Example { tokens: tokens.chars().map(u32::from).collect(), prompt }
    }

    #[test]
    fn a_file_as_users_save_it_reads_as_a_clean_one() -> Result<()> {
        for clean in [PAIRS, "{ one line\nand é another"] {
            let saved = format!("\u{feff}\r\n{}\r\n \r\n", clean.replace('\n', "\r\n\r\n"));
            for bytes in [
                saved.clone().into_bytes(),
                saved.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            ] {
                assert_eq!(
                    Document::parse(&bytes, false)?,
                    Document::parse(clean.as_bytes(), false)?
                );
            }
        }
        Ok(())
    }

    #[test]
    fn a_line_that_cannot_be_read_is_reported_with_its_number() {
        let error = |last: &[u8]| {
            Document::parse(&[PAIRS.as_bytes(), b"\r\n\r\n", last].concat(), false)
                .expect_err("a bad line")
                .to_string()
        };
        assert!(error(b"{\"prompt\": \"a\"}").starts_with("line 4 is not a JSON object"));
        assert!(error(b"{\"prompt\": \"a\"}").ends_with("missing field `completion` at column 15"));
        assert!(error(b"caf\xe9").starts_with("line 4 is not UTF-8"));
    }

    #[test]
    fn prompts_have_no_labels_and_no_label_is_lost() -> Result<()> {
        let Corpus { training, held_out } = corpus(PAIRS, 9)?;
        assert_eq!((training, held_out), (vec![example("abc\0", 2)], vec![example("\0dé\0", 1)]));
        let long = PAIRS.replace("\"ab\"", "\"uvwxyz\"").replace("\"c\"", "\"12345\"");
        assert_eq!(corpus(&long, 4)?.training, [example("yz123", 2), example("345\0", 1)]);
        assert_eq!(corpus("abcdefgh", 3)?.training, [example("abcd", 1), example("gh", 1)]);
        assert!(["", "ab"].iter().all(|short| corpus(short, 3).is_err()));
        Ok(())
    }
}
