//! QuickXplain (Junker, 2004): finds a minimal conflict of m among n members with O(m log(n/m)) tests.

/// Returns a minimal subset of `candidates` for which the monotone `is_conflict` is true, in their order and
/// preferring earlier ones. It must be true of all of them. A false negative only makes the subset larger.
pub fn find_minimal_subset<T: Copy>(candidates: &[T], mut is_conflict: impl FnMut(&[T]) -> bool) -> Vec<T> {
    if candidates.is_empty() || is_conflict(&[]) {
        return Vec::new();
    }
    split_candidates(&mut Vec::new(), candidates, &mut is_conflict)
}

/// `background` is not a conflict, but it is one together with `candidates`.
fn split_candidates<T: Copy>(
    background: &mut Vec<T>,
    candidates: &[T],
    is_conflict: &mut impl FnMut(&[T]) -> bool,
) -> Vec<T> {
    if candidates.len() == 1 {
        return candidates.to_vec();
    }
    let (first_half, second_half) = candidates.split_at(candidates.len() / 2);
    let mut reduce_half = |added_members: &[T], half: &[T]| {
        background.extend(added_members);
        let is_unneeded = !added_members.is_empty() && is_conflict(background);
        let members = if is_unneeded { Vec::new() } else { split_candidates(background, half, is_conflict) };
        background.truncate(background.len() - added_members.len());
        members
    };
    let second_members = reduce_half(first_half, second_half);
    [reduce_half(&second_members, first_half), second_members].concat()
}

#[cfg(test)]
mod tests {
    use super::find_minimal_subset;

    #[test]
    fn finds_the_planted_members_in_few_tests() {
        let mut test_count = 0;
        let members = find_minimal_subset(&Vec::from_iter(0..1000), |subset| {
            test_count += 1;
            [3, 500, 999].iter().all(|member| subset.contains(member))
        });
        assert_eq!(members, [3, 500, 999]);
        assert!(test_count < 60, "{test_count}");
    }
}
