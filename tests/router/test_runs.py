from hypothesis import given
from hypothesis import strategies as st

from router.classes import DEFAULT_ORDER
from router.runs import Runtime, route, winner

classes = st.lists(st.sampled_from(DEFAULT_ORDER), unique=True).map(tuple)
runtimes = st.lists(
    st.builds(Runtime, st.text("abc", min_size=1), st.sampled_from(DEFAULT_ORDER[:3])),
    unique_by=lambda runtime: runtime.id,
)


@given(classes, runtimes, classes, st.randoms())
def test_best_open_class_wins_whatever_the_order_of_the_input(order, offered, closed, rng):
    decision = route(order, tuple(offered), closed)
    assert decision == route(order, tuple(rng.sample(offered, len(offered))), closed)
    assert len(decision) == len(offered) + 1
    on_offer = {"app", *(runtime.cost_class for runtime in offered)}
    best = next((each for each in order if each in on_offer and each not in closed), None)
    assert getattr(winner(decision), "cost_class", None) == best
