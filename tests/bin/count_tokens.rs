//! Prints the o200k tokens of each line on stdin, for the scripts that have no vocabulary.

fn main() {
    let o200k = tiktoken_rs::o200k_base_singleton();
    for line in std::io::stdin().lines().map_while(Result::ok) {
        println!("{}", o200k.encode_ordinary(&line).len());
    }
}
