import numpy as np
import pytest

from support.nki_kernels import FIRST_LINE, refusal, run
from tilewright.sim.nki import KernelError, load_sources

X = np.ones((2, 2), np.float32)


@pytest.fixture(autouse=True)
def old_front_end(monkeypatch):
    monkeypatch.setenv("NKI_COMPILER_FRONTEND", "custom")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("v = [i for i in range(2)]", "a list comprehension"),
        ("v = sum(i for i in range(2))", "a generator expression"),
        ("v = lambda: 1", "`lambda`"),
        ("try: v = 1\nexcept ValueError: v = 2", "`try`"),
        ("global v", "`global`"),
        ("v = inner()\ndef inner(): return 1", "calling the nested function `inner`"),
    ],
)
def test_python_outside_the_subset_is_refused_at_its_line(statement, message):
    assert refusal(f"{statement}\nreturn x", X).startswith(f"kernel.py:{FIRST_LINE}: {message}")


HOST_AND_KERNEL = """
def squares(n):
    return [i * i for i in range(n)]
def options(a, *, b=1):
    return a + b
class Plan(nl.NKIObject):
    def sizes(self):
        return {i: i for i in range(2)}
"""


@pytest.mark.parametrize(
    ("call", "message"),
    [("squares(2)", "list comprehension"), ("options(1)", "keyword-only"), ("Plan().sizes()", "dictionary")],
)
def test_a_helper_is_refused_only_when_the_kernel_calls_it(call, message):
    body = f"if y:\n    {call}\nreturn x"
    assert run(body, X, False, before=HOST_AND_KERNEL).shape == X.shape
    assert message in refusal(body, X, True, before=HOST_AND_KERNEL)


def test_a_kernel_makes_only_nki_objects():
    assert "`Plain`, which is no NKIObject" in refusal("Plain()", before="class Plain:\n    pass\n")


def test_a_kernel_cannot_close_over_a_local():
    text = "import nki\ndef make(n):\n    @nki.jit\n    def k(x):\n        return x[:n]\n    return k"
    with pytest.raises(KernelError, match="`n`, a local of an enclosing function"):
        load_sources({"m.py": text}).module("m").make(1)(X)


def test_a_list_is_no_argument():
    assert "is a list" in refusal("return x", X, [1, 2])


def test_any_python_is_traced_from_release_0_7_on(monkeypatch):
    body = "return tuple([out(x) for _ in range(3)])"
    monkeypatch.delenv("NKI_COMPILER_FRONTEND")
    assert len(run(body, X)) == len(run(body, X, release="0.7")) == 3
    assert "a list comprehension" in refusal(body, X, release="0.6")
    monkeypatch.setenv("NKI_COMPILER_FRONTEND", "standard")
    assert len(run(body, X, release="0.6")) == 3


def test_objects_get_nki_s_initializer_with_or_without_dataclass():
    classes = """
        from dataclasses import dataclass, field
        @dataclass
        class Sizes(nl.NKIObject):
            rows: int
            unset: int
            notes: list = field(default_factory=list)
            plain = 1
            def __post_init__(self):
                self.twice = 2 * self.rows
        class Pair(nl.NKIObject):
            left: int
            right: int = 5
    """
    body = (
        "s, p = Sizes(3, plain=4), Pair(1)\nreturn x, (s.twice, s.unset, s.notes, s.plain, p.left, p.right)"
    )
    assert run(body, X, before=classes.rstrip(" "))[1] == (6, None, [], 4, 1, 5)
    assert "no field 'middle'" in refusal("Pair(middle=1)", before=classes.rstrip(" "))
