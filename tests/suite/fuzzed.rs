//! The fuzzers' corpus, and seeded mutations of it.

#[path = "../../fuzz/targets.rs"]
mod targets;

#[test]
fn every_target_takes_its_corpus_and_mutations_of_it() {
    let mut random = fastrand::Rng::with_seed(14);
    for (name, target) in targets::TARGETS {
        let files =
            walkdir::WalkDir::new(crate::lab::project("fuzz/corpus").join(name)).min_depth(1).sort_by_file_name();
        let inputs: Vec<Vec<u8>> = files.into_iter().map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
        assert!(inputs.len() >= 3, "{name}");
        inputs.iter().for_each(|input| target(input));
        for _ in 0..500 {
            let [mut input, other] = [(); 2].map(|()| inputs[random.usize(..inputs.len())].clone());
            let (at, from) = (random.usize(..input.len()), random.usize(..other.len()));
            let (lost, gained) = (random.usize(..8).min(input.len() - at), random.usize(..12).min(other.len() - from));
            input.splice(at..at + lost, other[from..from + gained].iter().copied());
            target(&input);
        }
    }
}
