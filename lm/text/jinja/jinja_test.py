"""Compares the engine with Jinja, as transformers sets it up."""

import copy
import datetime
import itertools
import random
import unittest
import warnings

from transformers.utils.chat_template_utils import _compile_jinja_template

from lm.text.chat.chat_testing import ask

VARIABLES = {
    "s": "\u00a0 Héllo, wörld\u2003𝄞 \n",
    "n": None,
    "xs": [3, 1, 2],
    "words": ["b", "A", "a", "C"],
    "d": {"z": 1, "items": [1.5, None], "A": {"k": 'it\'s "é"\n\u007f\u200b😀'}, "pop": 2},
    "ms": [{"role": "user", "content": "{{ 7 * 7 }}"}, {"role": "bot", "n": 2}, {"role": "user"}],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // -2, -7 % 3, 2 ** 3 ** 2, -xs[0], +true, 1 ~ 2 * 3, not 1 == 2
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'a' < 'é', [1, 2] < [1, 3], (1,) == [1], u == u, u == n
0 or 'x', 1 and [], n or u, 'a' if n, 'a' if n else 'b' if 1 else 'c', 2 not in xs, 'z' in d
1.0, 1e16, 1e15, 1.5e-5, 0.0001, 0.1 + 0.2, -0.0, 1_000, 1 / 3, 2E3
d, s, (), [(1,)], {1: 'a', true: 'b', (1, 2): {}}, "'", '\x01\u00e9\U0001F600\101\q' "joined"
s[2], s[-3], s[99], s[1:4], s[::-1], s[-4:], s[5:1:-2], xs[-9:9], xs[::2], xs.0, s | length
d.z, d['items'], d.items is callable, d.pop is defined, d['pop'], d.A.k, n.x, xs[n], d[[]]
d.get('z'), d.get('y'), d.get('y', 0), d.keys() | list, d.values() | list, d.items() | list
s.strip(), s.lstrip(), s.rstrip('\n 𝄞'), s.split(), s.split(None, 1), s.rsplit(None, 1)
s.split('l'), s.split('l', 1), s.rsplit('l', maxsplit=1), 'aaa'.rsplit('aa'), ''.split('a')
s.find('w'), s.rfind('l'), s.find('?'), s.count('l'), s.count(''), s.index('𝄞'), xs.index(2)
s.replace('l', 'LL', 2), 'aé'.replace('', '-'), 'ab'.replace('', '-', 2), ''.replace('', 'x')
s.startswith(('x', '\u00a0')), s.endswith(''), 'ab'.removeprefix('a'), 'ab'.removesuffix('a')
'a\r\nb\u2028c\n\n'.splitlines(), 'a\rb'.splitlines(true), '-'.join(words), xs.count(1)
s.upper(), s.title(), 'straße'.upper(), 'ΟΔΟΣ Σ İ'.lower(), 'ǆA'.capitalize(), "it's a-b" | title
'%s=%d%% %r' % ('a', 1, 'b'), '%s' | format(xs), '{}{{{x}}}{}'.format(1, n, x=s), '{1}'.format(1, 2)
d | tojson, d | tojson(indent=2), d | tojson(true), [[], {}] | tojson(indent=0), {1: n} | tojson
d | tojson(separators=(',', ':'), sort_keys=true), (1, 1e100) | tojson(indent='\t')
'<' + '<' | safe, '<' ~ '<' | safe, ('a' | safe | trim | string) + '"', '<&>' | e | e
u | default('x'), n | default('x'), '' | d('x', true), u | length, u | list, u | string, 1 in u
' 12 ' | int, '1.9' | int, 'x' | int(5), n | int, '1e3' | float, -2.5 | abs, true | int
'a\n\nb\n' | indent, 'a\n\nb' | indent('>', true, true), 12 | replace(1, 3), xs | trim
xs | sort, words | sort(true), words | sort(case_sensitive=true), words | unique | list
xs | first, s | last, [] | first, xs | reverse | list, xs | min, words | max, xs | sum, xs * 2
ms | map(attribute='n', default=0) | list, words | map('upper') | join('-'), ms | join(',', 'role')
ms | selectattr('role', 'eq', 'user') | list, ms | rejectattr('n') | list, xs | select('odd') | list
d | dictsort, d.A | dictsort(by='value', reverse=true)
xs | reject('in', [1, 2]) | list, 'y' if [] | select else 'n', n | select | list, u | items | list
range(3) | list, range(5, 0, -2) | list, dict(d, z=2), namespace({'a': 1}, b=2).a, ms[0].content
range(*xs) | list, range(0, *(4, 2),) | list, s | replace(*'lL'), (d | items).type is defined
6 is divisibleby 3, n is sameas none, 1 is not in xs, d is mapping and u is sequence, 1 is lt(2)
""".strip().splitlines()

STATEMENTS = [
    "{% for x in xs %}{{ loop.index, loop.revindex0, loop.first, loop.last, loop.length }}"
    "{{ loop.previtem }}/{{ loop.nextitem }}{% endfor %}{{ x }}",
    "{% for k, v in d.items() if k != 'z' %}{{ k, loop.index0, loop.last }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% set p, q = 1, 2 %}{{ q }}",
    "{% for x in u %}a{% else %}b{% endfor %}{% for x in xs %}{% break %}{% else %}c{% endfor %}",
    "{% for x in xs %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}"
    "{{ x }}{% endfor %}",
    "{% set t = 0 %}{% for x in xs %}{% set t = t + x %}{{ t }}{% endfor %}{{ t }}",
    "{% set ns = namespace(t=0) %}{% for x in xs if ns.t < 4 %}{% set ns.t = ns.t + x %}"
    "{% endfor %}{{ ns.t }}",
    "{% for x in xs %}{% for y in [loop.index] if loop.first %}{{ loop.length }}{% endfor %}"
    "{% endfor %}",
    "{% for x in xs %}[{{ s }}]{% endfor %}{% set s = 1 %}",
    "{% for x in xs %}[{{ s }}]{% endfor %}{% if 1 %}{% set s = 1 %}{% endif %}{{ s }}",
    "{% macro f(a, b=a ~ '!', c=3) %}{{ a, b, c, late }}{% set late = 0 %}{% endmacro %}"
    "{{ f() }}{% set late = 1 %}{{ f(1, c=2) }}{{ late }}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{{ x }}{% endmacro %}"
    "{% for x in [1] %}{{ f(3) | length }}{% endfor %}",
    "{% set t | trim | upper %} a{% set inner = 1 %} {% endset %}{{ t }}{{ inner }}",
    "{% filter upper %}a{{ s }}{% endfilter %}",
    "{% generation %}{% set g = 1 %}{{ g }}{% endgeneration %}{{ g }}",
    "{% set g = xs | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% if false %}{{ 1 | no_such_filter }}{% endif %}{{ {'a': {'b': 1}}}}",
    "a\r\n  {% raw %}\n {{ x }}\n  {% endraw %}\nb\r\n\r\n",
]

ERRORS = (
    """
u.x; u[0]; u + 1; u(); 'a' + 1; n + 'a'; 1 / 0; 1 in 'a'; 1 in n; xs < 1; n | length; n[1:]; u | int
u | tojson; xs | select | length; xs.append(1); d.update(d); xs | items | list; [] in d; xs[::0]
s.split(''); range(100001); raise_exception('no'); 1 +; (1; 'a; 01; f(a=1, 2); '\\xZ'
""".strip()
    .replace("\n", "; ")
    .split("; ")
)


def jinja(source):
    """What Jinja renders, or None if it fails. Its `indent` changes a list, hence the copy."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _compile_jinja_template(source).render(**copy.deepcopy(VARIABLES))
    except Exception:
        return None


def render(sources):
    return ask([{"source": source, "variables": VARIABLES} for source in sources])


def random_expression(rng, depth):
    def pick(words):
        return rng.choice(words.split())

    if depth == 0 or rng.random() < 0.15:
        return pick(" ".join(VARIABLES) + " 0 1 2 -1 1.5 true u '' 'a' 'role' '<l' [] (1,2) {}")
    a, b, c = (random_expression(rng, depth - 1) for _ in range(3))
    operator = pick("+ - * // % ~ == != < >= in and or")
    unary = pick(
        "trim length list string first last safe tojson int upper sort join max dictsort title "
        "reverse|list unique|list items|list select|list indent float default"
    )
    binary = pick("default join trim tojson indent sort")
    test = pick("defined none string number sequence iterable mapping callable odd")
    method = pick("split rsplit strip get startswith find count join index")
    forms = [
        f"{a} {operator} {b}",
        f"({a} {operator} {b})",
        f"({a})|{unary}",
        f"({a})|{binary}({b})",
    ]
    forms += [f"({a} is {test})", f"({a})[{b}]", f"({a}).{method}({b})", f"({a} if {b} else {c})"]
    return rng.choice([*forms, f"(not {a})", f"[{a}, {b}]", f"xs[{a}:{b}]"])


def random_block(rng, depth):
    parts = []
    for _ in range(rng.randint(1, 3)):
        name = rng.choice(["n", "v", "xs"])
        forms = ["{{ " + name + " }};", f"{{% set {name} = {rng.randint(0, 9)} %}}"]
        if depth > 0:
            body = random_block(rng, depth - 1)
            forms += [
                f"{{% for {rng.choice(['i', name])} in [7, 8] %}}{body}{{% endfor %}}",
                f"{{% if {rng.choice(['true', 'false', name])} %}}{body}{{% endif %}}",
                f"{{% set {name} %}}{body}{{% endset %}}",
                f"{{% macro f{depth}() %}}{body}{{% endmacro %}}",
                f"{{{{ f{depth}() if f{depth} }}}}",
            ]
        parts.append(rng.choice(forms))
    return "".join(parts)


class JinjaTest(unittest.TestCase):
    maxDiff = None

    def assert_same(self, sources):
        for source, answer in zip(sources, render(sources), strict=True):
            with self.subTest(source):
                self.assertEqual(answer, {"text": jinja(source)})

    def assert_refused(self, cases, code):
        for (source, words), answer in zip(cases.items(), render(cases), strict=True):
            with self.subTest(source[:100]):
                self.assertIn(code, answer.get("error", ""))
                self.assertIn(words, answer["error"])

    def test_expressions(self):
        self.assert_same(["{{ " + line + " }}" for line in EXPRESSIONS])

    def test_statements(self):
        self.assert_same(STATEMENTS)

    def test_white_space(self):
        tags = ["{%< set a = 1 >%}", "{#< note >#}", "{{< 1 -}}", "{{< 1 }}"]
        tags += ["{%< raw %} x\n {%< endraw >%}", "{% raw -%} x {% endraw >%}"]
        gaps = ["", " \t", "a ", "\n\u00a0 ", "\n\n"]
        self.assert_same(
            [
                (gap + tag.replace("<", left).replace(">", right)) * 2 + end
                for tag, left, right, gap, end in itertools.product(
                    tags, ["", "-", "+"], ["", "-", "+"], gaps, ["\n", "\n z"]
                )
            ]
        )

    def test_random_scopes(self):
        rng = random.Random(1)
        self.assert_same([random_block(rng, 3) for _ in range(600)])

    def test_random_expressions_are_right_or_refused(self):
        rng = random.Random(2)
        sources = ["{{ [" + random_expression(rng, 3) + "] }}" for _ in range(4000)]
        valid = accepted = 0
        for source, answer in zip(sources, render(sources), strict=True):
            expected = jinja(source)
            valid += expected is not None
            if "text" in answer:
                accepted += 1
                with self.subTest(source):
                    self.assertEqual(answer["text"], expected)
        self.assertGreater(accepted, max(1000, 0.95 * valid))

    def test_fails_where_jinja_fails(self):
        sources = ["{{ " + expression + " }}" for expression in ERRORS]
        sources += ["{% if 1 %}", "{% endif %}", "{% break %}", "{# a", "{% set d.a = 1 %}"]
        sources += ["{% for a, b in xs %}{% endfor %}", "{% set a, b = xs %}", "{% raw %}a"]
        self.assertEqual([source for source in sources if jinja(source) is not None], [])
        self.assert_refused(dict.fromkeys(sources, "line 1: "), "INVALID_ARGUMENT")

    def test_the_date_is_fixed(self):
        pattern = "%d %b %Y, %A %-d %B %y %H:%M %%"
        (answer,) = render(["{{ strftime_now('" + pattern + "') }}"])
        self.assertEqual(answer, {"text": datetime.datetime(2024, 7, 26).strftime(pattern)})

    def test_refuses_by_name(self):
        cases = {
            "\n\n{% include 'a' %}": "line 3: the tag 'include'",
            "{% call f() %}{% endcall %}": "'call'",
            "{% for x in xs recursive %}{% endfor %}": "'recursive'",
            "{% for x in [] %}\n{{ s | wordwrap }}{% endfor %}": "line 2: the filter 'wordwrap'",
            "{% if 1 %}{{ s is lower }}{% endif %}": "the test 'lower'",
            "{{ xs | map('round') | list }}": "the filter 'round'",
            "{{ s.zfill(3) }}": "the method 'zfill'",
            "{{ s.__class__ }}": "'__class__'",
            "{{ '1' | int(base=2) }}": "'base'",
            "{{ '%5s' % s }}": "'%5'",
            "{{ dict(**d) }}": "'**'",
            "{{ dict(*[d], a=1) }}": "'*'",
            "{{ (xs | select).send }}": "'send'",
            "{{ joiner() }}": "'joiner'",
            "{{ xs | select }}": "printing a generator",
            "{{ 2 ** 64 }}": "63 bits",
            "{{ 'ﬁ' | upper }}": "'ﬁ'",
            "{% macro f() %}{{ varargs }}{% endmacro %}": "'varargs'",
        }
        self.assert_refused(cases, "UNIMPLEMENTED")

    def test_limits(self):
        def repeat(value):
            return (
                "{% set ns = namespace(v='ab') %}{% for i in range(90) %}"
                "{% set ns.v = " + value + " %}{% endfor %}"
            )

        cases = {
            "{% for a in range(99999) %}" * 2 + "{% endfor %}" * 2: "steps",
            repeat("[ns.v, ns.v]") + "{{ ns.v == ns.v }}": "steps",
            repeat("[[ns.v]]"): "nesting",
            repeat("ns.v ~ ns.v"): "bytes",
            "{{ 'a' * 9999999999 }}": "bytes",
            "{{ [1] * 9999999999 }}": "items",
            "{% for a in range(99999) %}{{ 'a' * 999 }}{% endfor %}": "bytes",
            "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "nesting",
            "{% if 1 %}" * 9999: "nesting",
            "{% set " + "(" * 9999 + ")" * 9999 + " %}": "nesting",
            "a" * (2**20 + 1): "bytes",
        }
        for opener, closer in ["()", "[]", ("f(", ")"), ("x is in [", "]")]:
            cases["{{ " + opener * 9999 + closer * 9999 + " }}"] = "nesting"
        for link in ["-", "not ", "1 + ", "x.", "x|", "1 if 1 else "]:
            cases["{{ " + link * 9999 + "x }}"] = "nesting"
        self.assert_refused(cases, "RESOURCE_EXHAUSTED")


if __name__ == "__main__":
    unittest.main()
