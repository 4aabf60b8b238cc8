"""The proof's state machine, with no server."""

import random

import pytest

from padserve.gateway.proof import Harm, Proof, Scale, Span, span_of


def span(shortest, longest=None):
    return Span((shortest,), (longest or shortest,))


def proven(shortest=4, longest=40):
    proof = Proof(audit_every=5)
    for _ in range(8):
        proof.note_pass(span(shortest, longest), in_company=True)
    return proof


def test_eight_passes_in_a_row_are_a_proof():
    proof, allowed = Proof(200), []
    for passes in [True] * 7 + [False] + [True] * 8:
        proof.note_pass(span(4, 40), True) if passes else proof.note_failure(span(4, 40), Harm.VALUES)
        allowed.append(proof.allows(span(10), in_company=True))
    assert (allowed, proof.proven_lengths) == ([False] * 15 + [True], (40,))


def test_trials_with_no_company_prove_only_trimming():
    proof = Proof(200)
    for _ in range(8):
        proof.note_pass(span(4, 40), in_company=False)
    assert (proof.allows(span(10), in_company=False), proof.allows(span(10), in_company=True)) == (True, False)
    assert proof.next_trial([span(5), span(9)], in_company=True) == (40,)


def test_a_longer_request_needs_a_trial_and_one_covers_all_that_wait():
    proof = proven()
    assert proof.next_trial([span(5), span(40)], True) is None
    assert not proof.allows(span(41), True)
    assert proof.next_trial([span(5), span(41), span(90)], True) == (90,)
    proof.note_pass(span(5, 90), True)
    assert proof.allows(span(3, 90), True)


def test_a_little_padding_proves_nothing_of_a_lot():
    proof = proven(500, 510)
    assert (proof.allows(span(500, 510), True), proof.allows(span(5, 510), True)) == (True, False)


def test_a_greater_length_is_proven_only_for_rows_as_short_as_its_trial_had():
    proof = proven()
    proof.note_pass(span(600), True)
    assert not proof.allows(span(5, 600), True)
    proof.note_failure(span(5, 600), Harm.VALUES)
    assert (proof.proven_lengths, proof.has_drifted) == ((40,), False)


def test_that_holds_on_the_axes_that_did_not_grow_too():
    proof = Proof(200)
    for _ in range(8):
        proof.note_pass(Span((4, 4), (40, 40)), in_company=True)
    proof.note_pass(Span((4, 40), (60, 40)), in_company=True)
    assert [proof.allows(Span((60, other), (60, 40)), True) for other in (40, 4)] == [True, False]


@pytest.mark.parametrize("harm", [Harm.VALUES, Harm.SHAPE])
def test_failing_past_the_proven_length_only_sets_a_limit(harm):
    proof = proven()
    for length in (90, 70, 60, 50):
        proof.note_failure(span(5, length), harm)
    assert (proof.has_drifted, proof.allows(span(40), True)) == (False, True)
    assert (proof.next_trial([span(5), span(55)], True), proof.next_trial([span(5), span(45)], True)) == (None, (45,))


def test_a_failed_audit_ends_the_batching_until_the_proof_is_repeated():
    proof = proven()
    proof.note_failure(span(4, 40), Harm.VALUES)
    assert (proof.allows(span(10), True), proof.has_drifted, proof.proven_lengths) == (False, False, None)
    for _ in range(8):
        proof.note_pass(span(4, 40), True)
    assert proof.allows(span(10), True)


@pytest.mark.parametrize(("harm", "failures"), [(Harm.VALUES, 3), (Harm.SHAPE, 1), (Harm.ROWS, 1)])
def test_a_drift_of_a_proven_model_is_final(harm, failures):
    proof, seen = proven(), []
    for _ in range(failures):
        proof.note_failure(span(30, 38), harm)
        seen.append(proof.has_drifted)
    assert seen == [False] * (failures - 1) + [True]
    proof.note_pass(span(1, 3), True)  # It was under way.
    assert (proof.has_drifted, proof.next_trial([span(1), span(2)], True)) == (True, None)


def test_after_a_failure_at_the_start_a_trial_pads_only_a_little():
    proof = Proof(200)
    assert proof.next_trial([span(8), span(600)], True) == (600,)
    proof.note_failure(span(8, 600), Harm.SHAPE)
    assert (proof.has_drifted, proof.next_trial([span(8), span(600)], True)) == (False, (10,))


def test_a_model_that_only_ever_had_long_requests_is_tried_again_on_short_ones():
    proof = Proof(200)
    for _ in range(3):
        proof.note_failure(span(600, 700), Harm.VALUES)
    assert (proof.has_drifted, proof.next_trial([span(600), span(700)], True)) == (True, None)
    assert proof.next_trial([span(20), span(700)], True) == (25,)
    proof.note_pass(span(20, 25), True)
    assert not proof.has_drifted


def drifted_at_the_start(shortest, longest):
    proof = Proof(200)
    for _ in range(3):
        proof.note_failure(span(shortest, longest), Harm.VALUES)
    assert proof.has_drifted
    return proof


def test_requests_a_third_shorter_than_those_that_failed_are_tried():
    assert drifted_at_the_start(66, 82).next_trial([span(44), span(60)], True) == (55,)


def test_a_trial_that_pads_nothing_cannot_end_a_drift():
    assert drifted_at_the_start(40, 50).next_trial([span(8), span(8)], True) == (10,)


def test_a_lucky_pass_past_a_limit_does_not_make_a_drift_final():
    proof = Proof(200)
    proof.note_pass(span(600), True)
    proof.note_failure(span(600), Harm.SHAPE)
    assert not proof.has_drifted
    for _ in range(2):
        proof.note_failure(span(600, 700), Harm.SHAPE)
    assert proof.next_trial([span(20), span(700)], True) == (25,)


def test_two_trials_that_each_lengthen_one_axis_do_not_prove_both_together():
    proof = Proof(200)
    for longest in [(20, 20)] * 7 + [(70, 20), (20, 70)]:
        proof.note_pass(Span((2, 2), longest), True)
    assert proof.proven_lengths == (70, 20)


def test_an_output_that_stops_growing_is_not_in_proportion():
    proof = Proof(200)
    proof.scales |= {Scale("y", 0, length, length) for length in (5, 60)} | {Scale("z", 0, 60, 30)}
    assert [proof.miscut_by(Scale("y", 0, length, 64)) for length in (64, 65, 66)] == [None, None, ("y", 0, 60, 60)]


def test_no_more_trials_run_at_once_than_are_needed():
    proof, waiting = Proof(200), [span(4), span(50)]
    proof.trials_under_way = 1
    assert proof.next_trial(waiting, True) is None
    proof.note_pass(span(4, 50), True)
    assert proof.next_trial(waiting, True) == (50,)
    proof.trials_under_way = 7
    assert proof.next_trial(waiting, True) is None


def test_the_first_eight_batches_are_audited_and_then_one_in_every():
    proof, audited = proven(), []
    for batch in range(1, 20):
        if proof.is_audit_due():
            proof.note_audit_begun()
            audited.append(batch)
    assert audited == [*range(1, 9), 13, 18]


@pytest.mark.parametrize("seed", range(40))
def test_any_window_is_found_in_few_trials_and_never_passed(seed):
    rng, proof, trials = random.Random(seed), Proof(200), 0
    window = rng.randint(100, 600)
    for _ in range(400):
        waiting = [span(rng.randint(1, 512)) for _ in range(16)]
        if lengths := proof.next_trial(waiting, True):
            tried, trials = Span(span_of(waiting).shortest, lengths), trials + 1
            proof.note_pass(tried, True) if lengths[0] <= window else proof.note_failure(tried, Harm.VALUES)
        assert not proof.allows(span(window + 1), True)
    assert not proof.has_drifted
    assert (proof.proven_lengths, trials <= 50) == ((min(window, 512),), True)
