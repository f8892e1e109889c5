//! A `WWW-Authenticate` header: schemes, each followed by its parameters, all separated by commas.

use std::collections::BTreeMap;

/// The scheme and the parameters' names are in lower case.
#[derive(Debug, PartialEq, Eq)]
pub struct Challenge {
    pub scheme: String,
    pub parameters: BTreeMap<String, String>,
}

pub fn parse(mut rest: &str) -> Vec<Challenge> {
    let mut challenges = Vec::<Challenge>::new();
    loop {
        rest = rest.trim_start_matches([' ', '\t', ',']);
        if rest.is_empty() {
            return challenges;
        }
        let name = take_until(&mut rest, &[' ', '\t', ',', '=']).to_ascii_lowercase();
        match rest.trim_start().strip_prefix('=') {
            None => challenges.push(Challenge { scheme: name, parameters: BTreeMap::new() }),
            Some(after) => {
                rest = after.trim_start();
                let value = take_value(&mut rest);
                if let Some(challenge) = challenges.last_mut() {
                    challenge.parameters.insert(name, value);
                }
            }
        }
    }
}

fn take_until<'a>(rest: &mut &'a str, ends: &[char]) -> &'a str {
    let (taken, left) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
    *rest = left;
    taken
}

fn take_value(rest: &mut &str) -> String {
    let Some(quoted) = rest.strip_prefix('"') else { return take_until(rest, &[' ', '\t', ',']).into() };
    let mut characters = quoted.chars();
    let mut value = String::new();
    while let Some(character) = characters.next().filter(|&character| character != '"') {
        value.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    *rest = characters.as_str();
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str =
        r#"Basic realm="a \"b\"", BEARER Realm = "https://t.invalid/x",service=r,scope="a:b:pull,push""#;

    #[test]
    fn commas_and_quotes_inside_a_value_stay_there() {
        let [basic, bearer] = &parse(HEADER)[..] else { panic!("not two") };
        assert_eq!((&*basic.scheme, &*basic.parameters["realm"], &*bearer.scheme), ("basic", "a \"b\"", "bearer"));
        assert!(bearer.parameters.values().eq(["https://t.invalid/x", "a:b:pull,push", "r"]));
    }

    #[test]
    fn a_mutated_header_never_gives_more_than_it_holds() {
        crate::fuzz::rounds(2000, |rng| {
            let header = String::from_utf8_lossy(&rng.mutate(HEADER.as_bytes())).into_owned();
            assert!(parse(&header).len() <= header.len());
        });
    }
}
