fn main() {
    // The compiler knows which of the page's files it has embedded, but not of new ones.
    println!("cargo::rerun-if-changed=ui");
}
