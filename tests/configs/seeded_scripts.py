"""Random scripts that set three settings in many ways, and the real bash and Python that say what those come to."""

import json
import os
import subprocess
import sys
from random import Random

KEYS = {
    "micro_batch": "per_device_train_batch_size",
    "seq_len": "max_length",
    "grad_accum": "gradient_accumulation_steps",
}

# In each statement, X and Y are variables, K is a key, N and M are numbers, T is a test, and BODY is more statements.
BASH = r"""
«X»=«N»
«X»=«N»
«X»=$«Y»
«X»="$«Y»"; export «X»
«X»=$((«Y» + «N»))
«X»=$((($«Y» - 9) % 4 + 4))
«X»=${UNSET:-«N»}
«X»=${«Y»:+«N»}
E=; «X»=${E-«N»}1
E=; «X»=${E+«N»}1
«X»+=1
export «X»=«N» «Y»=$«X»
declare «X»=«N»
«X»=$(echo «N»)
«X»=$(«Y»=«M»; echo «N»)
«X»=$(cat number)
«X»=010; «X»=$((«X» + 1))
((«X»*=2))
((«X»++))
((«X» > 3)) && «Y»=«N»
: $((«X» += «N»))
«Y»=$((«X»++))
let «X»=«N»
let "«X» += 1" «Y»++
read «X» < number
read -r «X» «Y» <<< "«N» «M»"
read «X» <<EOF⏎«N»⏎EOF
echo «N» | read «X»
mapfile -t «X» < number
printf -v «X» %d «N»
V=«X»; printf -v "$V" %d «N»
V=«X»; declare "$V=«N»"
V=«X»; export $V=«N»
V=«X»; «Y»=${!V}
eval "«X»=«N»"
eval '«X»=$«Y»'
eval "$(echo «X»=«N» | cat)"
export $(cat settings)
source ./settings
. ./settings; «X»=«N»
declare -i «X»; «X»=«N»+1
declare -n R«I»=«X»; R«I»=«N»
L=(«N» «M»); «X»=${L[1]}
L=(«N» «M»); L[0]=7; «X»=$L
L=(«N»); L+=(«M» 3); «X»=${#L[@]}
L=($(seq 3) «N»); «X»=${L[1]}
L=({1..4}); «X»=${#L[@]}
declare -A H«I»=([a]=«N» [b]=«M»); «X»=${H«I»[a]}
«X»[0]=«N»
set -- «N» «M»; shift; «X»=$1
set -- «N» «M»; «X»=${2:-3}
unset «X»; «X»=${«X»:-«N»}
unset «X»; : ${«X»:=«N»}
: "${«X»:=«N»}"
unset Z; : ${«X»:-${Z:=«N»}}; «Y»=${Z:-«M»}
«X»=«N» true
«X»=«N» &⏎wait
«X»=«N» | cat
true | { «BODY»⏎}
(⏎«BODY»⏎)
{⏎«BODY»⏎}
{⏎«BODY»⏎} > /dev/null
bash -c '«X»=«N»'
«T» && «X»=«N»
«T» || «X»=«N»
«T» && «X»=«N» || «Y»=«M»
«T» && «X»=«N» && «Y»=$«X»
if «T»; then⏎«BODY»⏎fi
if «T»; then⏎«BODY»⏎else⏎«BODY»⏎fi
if «T»; then «X»=«N»; elif «T»; then «Y»=«M»; fi
case $«X» in 1|2) «Y»=«N»;; [3-5]) «BODY»⏎;; *) «Y»=«M»;; esac
case $«X» in "*") «Y»=«N»;; ?) «Y»=«M»;& 99) «X»=«N»;; esac
for «X» in «N» «M»; do⏎«BODY»⏎done
for i in 1 2 3 4 5 6 7 8 9 10; do «X»=$((«X» + 1)); done
for i in {1..3}; do⏎«BODY»⏎done
for i in $(seq 2); do «X»=$«Y»; «Y»=«N»; done
for i in 1 2; do «X»=«N»; «T» && break; «X»=«M»; done
for i in 1 2; do «T» && continue; «X»=«M»; done
for ((«X»=1; «X»<3; «X»++)); do «Y»=«N»; done
while [ $«X» -lt 20 ]; do «X»=$((«X» * 2)); done
until [ $«X» -gt 3 ]; do «X»=$((«X» + 1)); done
while read v; do «X»=$v; done < number
while read v; do «X»=$v; done <<EOF⏎«N»⏎EOF
cat number | while read v; do «X»=$v; done
f«I»() { local «X»=«N»; «BODY»⏎}; f«I»
f«I»() { declare «X»=«N»; «Y»=$«X»; }; f«I»
f«I»() { declare -g «X»=«N»; }; f«I»
f«I»() { «X»=$1; shift; «Y»=$1; }; f«I» «N» «M»; f«I» «M» 2
f«I»() { «X»=«N»; «T» && return; «X»=«M»; }; f«I»
f«I»() { if «T»; then local «X»; fi; «X»=«M»; }; f«I»
g«I»() { «X»=«N»; }; f«I»() { local «X»; g«I»; «Y»=$«X»; }; f«I»
f«I»() { «BODY»⏎}
f«I»() { «X»=«N»; }; «Y»=«M» f«I»
f«I»() { «X»=«N»; echo «M»; }; «Y»=$(f«I»)
if «T»; then f«I»() { «X»=«N»; }; else f«I»() { «X»=«M»; }; fi; f«I»
IFS=, read «X» «Y» <<< «N»,«M»
«X»=«N»; «X»=$((«X» > 3 ? 1 : 2))
«X»=$[«Y» + 1]
«X»=`expr $«Y» + 1`
«X»=${«Y»%?}«N»
«X»=${«Y»/1/2}
«X»=${«Y»:0:1}
«X»=${#«Y»}
«X»=«N» «Y»=$«X»
«X»=«N» eval '«Y»=$«X»'
«X»=«N» :
! «X»=«N»
time «X»=«N»
echo $((«X»=«N»)) > /dev/null
cat <<EOF > /dev/null⏎$((«X»=«N»))⏎EOF
cat <<< $((«X»=«N»)) > /dev/null
[[ $((«X»=«N»)) -gt 0 ]]
[[ ab =~ (a) ]] && «X»=${#BASH_REMATCH[@]}
L=(1 2 3); : ${L[«X»=1]}
source <(echo «X»=«N»)
builtin declare «X»=«N»
command export «X»=«N»
typeset -x «X»=«N»
declare -a L=(«N» «M»); «X»=${L[1]}
L=(«N» «M» 3); unset 'L[0]'; «X»=${#L[@]}
set -- «N» «M»; for «X»; do :; done
set -a; Z=«N»; set +a; «X»=$(bash -c 'echo $Z')
V="«N» «M»"; for «X» in $V; do :; done
V=«N»,«M»; IFS=,; for «X» in $V; do :; done; unset IFS
for i in 1 2; do for j in 1 2; do «X»=«N»; break 2; done; «X»=«M»; done
while true; do «X»=«N»; break; done
if «X»=$(false); then «X»=«N»; else «X»=«M»; fi
f«I»() { return 1; }; f«I» && «X»=«N»
function f«I» { «X»=«N»; } > /dev/null; f«I»
f«I»() ( «X»=«N» ); f«I»
f«I»() { local -n R=$1; R=«N»; }; f«I» «X»
f«I»() { eval "$1=«N»"; }; f«I» «X»
f«I»() { [ $1 -gt 0 ] || return; «X»=$((«X» + 1)); f«I» $(($1 - 1)); }; f«I» «N»
f«I»() { «X»=«N»; }; unset -f f«I»; f«I» 2> /dev/null
«T» || { «X»=«N»; «Y»=«M»; }
«T» && export «X»=«N» > /dev/null
trap '«X»=«N»' EXIT
OPTIND=1; getopts n: option -n «N»; «X»=$OPTARG
"""
BASH_TESTS = r"""
[ $«X» -gt «N» ]
[ "$«X»" = «N» ]
[[ $«X» == 1* ]]
[ "$«X»" = "1*" ]
[[ $«X» != "$«Y»" && -n $«X» ]]
[ -n $UNSET ]
[ -z "$UNSET" ]
[ -f number ]
[ -f missing ]
grep -q nothing number
! grep -q nothing number
test $«X» -lt «N»
((«X» < «N»))
true
false
"""
BASH_LAUNCHES = r"""
python train.py «FLAGS»
cd . && python train.py «FLAGS» 2>&1 | cat
go() { python train.py "$@"; }; go «FLAGS»
ARGS=(«FLAGS»); python train.py "${ARGS[@]}"
export A B C; bash -c 'python train.py «FLAGS»'
A=«N» bash -c 'B=${B:-«M»}; C=${C:-3}; python train.py «FLAGS»'
"""
PYTHON = r"""
«X» = «N»
«X» = «Y» + «N»
«X» *= 2
«X», «Y» = «Y», «N»
«X», *rest, «Y» = «N», 1, 2, «M»
«X» = «N» if «T» else «M»
«X» = int(os.environ.get("UNSET", "«N»"))
os.environ.update(SET="«N»"); «X» = int(os.getenv("SET", "«M»"))
«X» = int(f"{«N»:02}1")
«X» = +«Y»
«X» = outside.number()
«X» = k["«K»"]
«X» = c.«K»
«X» = k.get("none", «N»)
(«X» := «N»)
[«X» := n for n in (1, «N»)]
[«X» for «X» in (1, «N»)]
del «X»; «X» = «N»
globals()["«X»"] = «N»
globals().update(«X»=«N»)
exec("k['«K»'] = «N»")
k["«K»"] = «X»
k["«K»"] = «N»
k["«K»"] += 1
k[outside.key()] = «N»
k.update(«K»=«X»)
k.update({"«K»": «N»})
k.update([("«K»", «N»)])
k.update(json.load(open("settings.json")))
k.setdefault("«K»", «N»)
k.pop("«K»"); k.setdefault("«K»", «N»)
del k["«K»"]; k["«K»"] = «N»
k |= {"«K»": «N»}
k = k | {"«K»": «N»}
k = {**k, **json.load(open("settings.json"))}
k = {**k, "«K»": «X»}
k = dict(k, «K»=«N»)
k = {name: value + 1 for name, value in k.items()}
other = k; other["«K»"] = «N»
other = k.copy(); other["«K»"] = «N»
other = k; other |= {"«K»": «N»}
other = k if «T» else {}; other["«K»"] = «N»
other = [k]; other[0]["«K»"] = «N»
other = []; other.append(k); other[-1]["«K»"] = «N»
other = {"a": k}; next(iter(other.values()))["«K»"] = «N»
change = k.update; change(«K»=«N»)
dict.update(k, «K»=«N»)
k.__setitem__("«K»", «N»)
operator.setitem(k, "«K»", «N»)
outside.change(k)
outside.change(vars(c))
outside.change_attribute(c)
box = outside.Box(k); k["«K»"] = «N»; box.change()
print(k, c, file=sys.stderr)
c.«K» = «X»
c.«K» = «N»
c.«K» += 1
setattr(c, "«K»", «N»)
setattr(c, outside.key(), «N»)
c.__dict__.update(«K»=«N»)
vars(c)["«K»"] = «N»
c = dataclasses.replace(c, «K»=«N»)
dataclasses.replace(c, «K»=«N»)
other = copy.copy(c); other.«K» = «N»
c = copy.deepcopy(c); c.«K» = «N»
other = c; other.«K» = «N»
c = SFTConfig(**k)
SFTConfig(«K»=«N»)
for name, value in k.items():⏎    setattr(c, name, value)
for other in [c]:⏎    other.«K» = «N»
k.clear()
k.popitem()
k = json.loads(json.dumps(k)); k["«K»"] = «N»
k = dict(k.items()); k["«K»"] = «N»
other = dict(a=k); other["a"].update(«K»=«N»)
other = {"a": c}; other.get("a").«K» = «N»
other = (k, c); other[1].«K» = «N»
other, _ = k, c; other["«K»"] = «N»
other = k or {}; other["«K»"] = «N»
other = max([k], key=len); other["«K»"] = «N»
other = copy.copy([k]); other[0]["«K»"] = «N»
other = argparse.Namespace(k=k); other.k["«K»"] = «N»
other = argparse.Namespace(); other.c = c; other.c.«K» = «N»
other = argparse.Namespace(**k); other.«K» = «N»; k = vars(other)
other = Counter(k); other.n["«K»"] = «N»
other = Counter(); outside.call(other.grow); «X» = other.n
other = Counter() if «T» else Counter(«N»); other.grow(); «X» = other.n
getattr(k, "update")(«K»=«N»)
getattr(c, "__dict__")["«K»"] = «N»
object.__setattr__(c, "«K»", «N»)
other = setattr; other(c, "«K»", «N»)
c.«K» = k["«K»"] = «N»
c.«K», «X» = «N», «M»
[setattr(c, name, «N») for name in k]
list(map(lambda name: k.update({name: «N»}), list(k)))
for other, n in zip([k], [«N»]):⏎    other["«K»"] = n
for _, other in enumerate([c]):⏎    other.«K» = «N»
for name in k:⏎    k[name] *= 2
{"a": lambda: k.update(«K»=«N»)}["a"]()
assert (k.update(«K»=«N») is None)
eval("k.update(«K»=«N»)")
«X» = «Y» ** 2 // 3 + 1
«X» = «N» if 1 < «Y» < 4 else «M»
«X» = k.pop("«K»", «N»)
«X» = len(k)
import outside as «X»; «X» = «N»
class D«I»:⏎    «X» = «N»
class D«I»(Counter):⏎    def __init__(self):⏎        super().__init__(«N»)⏎«X» = D«I»().n
class D«I»:⏎    def __call__(self):⏎        k["«K»"] = «N»⏎D«I»()()
class D«I»:⏎    @classmethod⏎    def go(cls, n=«N»):⏎        k["«K»"] = n⏎D«I».go(«M»)
class D«I»:⏎    def __enter__(self):⏎        c.«K» = «N»⏎    def __exit__(self, *_):⏎        pass⏎with D«I»():⏎«BODY»
class D«I»(SFTConfig):⏎    «K» = «N»⏎c = D«I»()
def g«I»(f):⏎    return lambda: f(«M»)⏎@g«I»⏎def f«I»(n=«N»):⏎    k["«K»"] = n⏎f«I»()
def f«I»(row=[]):⏎    row.append(«N»)⏎    return row[0]⏎«X» = f«I»()
def f«I»():⏎    try:⏎        return «N»⏎    finally:⏎        return «M»⏎«X» = f«I»()
def f«I»():⏎    yield «N»⏎«X» = next(f«I»())
def f«I»():⏎    k["«K»"] = «N»⏎    yield⏎other = f«I»(); k["«K»"] = «M»; next(other)
def f«I»():⏎    k["«K»"] = «N»⏎other = outside.doubled; other = [f«I»]; k["«K»"] = «M»; other.pop()()
row = [«N», «M»]; row.reverse(); «X» = row[0]
row = [«N»]; other = row; other += [«M»]; «X» = row[-1]
row = [«N», «M»]; row[0] = 7; «X» = row[0]
«T» and k.update(«K»=«N»)
if «T»:⏎«BODY»
if «T»:⏎«BODY»⏎else:⏎«BODY»
for _ in range(outside.number() % 3):⏎«BODY»
for «X» in («N», «M»):⏎    «Y» = «X»
for _ in range(2):⏎    «X» = «Y»⏎    «Y» = «N»
for _ in range(2):⏎    «X» = «N»⏎    if «T»:⏎        break⏎    «X» = «M»⏎else:⏎    «Y» = «M»
while «X» < 20:⏎    «X» *= 2
try:⏎«BODY»⏎    outside.fail()⏎«BODY»⏎except ValueError:⏎«BODY»
try:⏎«BODY»⏎except ValueError:⏎    raise⏎finally:⏎«BODY»
with open("settings.json") as file:⏎«BODY»
with contextlib.suppress(ValueError):⏎    outside.fail()⏎«BODY»
match «X»:⏎    case 1 | 2:⏎        «Y» = «N»⏎    case «Y»:⏎        pass
def f«I»():⏎    global A, B, C, k, c⏎«BODY»⏎f«I»()
def f«I»():⏎    global A, B, C, k, c⏎«BODY»⏎f«I»()⏎f«I»()
def f«I»():⏎    global A, B, C, k, c⏎«BODY»
def f«I»():⏎    global A, B, C, k, c⏎«BODY»⏎outside.call(f«I»)
def f«I»():⏎    «X» = «N»⏎f«I»()
def f«I»(n=«N»):⏎    return n + 1⏎«X» = f«I»(); «Y» = f«I»(«M»)
def f«I»(n=«N»):⏎    k["«K»"] = n⏎f«I»(*[«M»])
def f«I»(n=«N»):⏎    k["«K»"] = n⏎f«I»(**outside.keywords())
def f«I»(n=«N»):⏎    k["«K»"] = n⏎functools.partial(f«I», «M»)()
def f«I»(n=«N»):⏎    k["«K»"] = n⏎list(map(f«I», [«M»]))
def f«I»(**more):⏎    more["«K»"] = «N»⏎    return more⏎k = f«I»(**k)
def f«I»(given):⏎    if «T»:⏎        return «N»⏎    given["«K»"] = «M»⏎    return «M»⏎«X» = f«I»(k)
def f«I»(n):⏎    return 1 if n < 1 else f«I»(n - 1) + 1⏎«X» = f«I»(«N»)
def f«I»():⏎    n = «N»⏎    def inner():⏎        nonlocal n⏎        n += 1⏎    inner()⏎    return n⏎«X» = f«I»()
def f«I»(n=«Y»):⏎    return n⏎«Y» = «N»; «X» = f«I»()
def f«I»():⏎    k["«K»"] = «N»⏎    yield⏎f«I»()
@outside.doubled⏎def f«I»():⏎    return «N»⏎«X» = f«I»()
f«I» = lambda n: k.update(«K»=n); f«I»(«N»)
f«I» = lambda: k.update(«K»=«N»)
@dataclasses.dataclass⏎class D«I»:⏎    n: int = «N»⏎«X» = D«I»(«M»).n; «Y» = D«I»().n
@dataclasses.dataclass⏎class D«I»:⏎    n: int = «N»⏎    def __post_init__(self):⏎        self.n *= 2⏎«X» = D«I»().n
d = Counter(«M»); d.grow(); «X» = d.n
«X» = Counter().n
class D«I»:⏎    n = «N»⏎d = D«I»(); D«I».n = «M»; «X» = d.n
class D«I»:⏎    n = «N»⏎    @property⏎    def m(self):⏎        self.n = «M»⏎d = D«I»(); d.m; «X» = d.n
p = argparse.ArgumentParser(); p.add_argument("--n", type=int, default=«N»); «X» = p.parse_args().n
p = argparse.ArgumentParser(); p.add_argument("--n", type=int, default=«N»); «X» = p.parse_args(["--n", "«M»"]).n
p = argparse.ArgumentParser(); p.add_argument("--n", default=«N»); p.set_defaults(n=«M»); «X» = p.parse_args().n
"""
PYTHON_AT_THE_TOP = ("from knobs import *", "from knobs import A")
PYTHON_TESTS = ("«X» > «N»", "«X» == «Y»", "not «X»", "outside.number() > «N»", "os.path.exists('missing')", "True")
PYTHON_START = """import argparse, contextlib, copy, dataclasses, functools, json, operator, os, sys
import outside
from trl import SFTConfig, SFTTrainer
A, B, C = 2, 3, 4
k = dict(per_device_train_batch_size=5, max_length=6, gradient_accumulation_steps=7)
c = SFTConfig(**k)
class Counter:
    def __init__(self, n=3):
        self.n = n
    def grow(self):
        self.n += 1
"""
PYTHON_LAUNCHES = r"""
SFTTrainer("gpt2", args=c).train()
SFTTrainer("gpt2", c).train()⏎c.«K» = «N»
t = SFTTrainer("gpt2", args=c); t.args.«K» = «N»; t.train()
SFTTrainer("gpt2", args=SFTConfig(**k)).train()
SFTTrainer("gpt2", SFTConfig(per_device_train_batch_size=A, max_length=B, gradient_accumulation_steps=C)).train()
SFTTrainer("gpt2", SFTConfig(per_device_train_batch_size=A, max_length=B, gradient_accumulation_steps=C)).train()
"""
FILES = {
    "number": "11\n",
    "settings": "A=12\nB=13\n",
    "settings.json": '{"per_device_train_batch_size": 14}',
    "python": '#!/bin/sh\necho "$5 $7 $9"\n',
    "knobs.py": "A = 15\nC = 16\n",
    "trl.py": """import dataclasses
@dataclasses.dataclass
class SFTConfig:
    per_device_train_batch_size: int = 8
    max_length: int = 1024
    gradient_accumulation_steps: int = 1
class SFTTrainer:
    def __init__(self, model, args):
        self.args = args
    def train(self):
        print(*dataclasses.astuple(self.args))
""",
    "outside.py": """number = lambda: 5
key = lambda: "max_length"
keywords = lambda: {"n": 17}
change = lambda values: values.update(per_device_train_batch_size=18)
change_attribute = lambda config: setattr(config, "max_length", 19)
call = lambda function: function()
doubled = lambda function: lambda: 2 * function()
def fail():
    raise ValueError
class Box:
    def __init__(self, values):
        self.change = lambda: values.update(dict.fromkeys(values, 21))
""",
}
# One process runs them all, since Python takes longer to start than a script does to run.
_RUN_EACH = """import contextlib, io, json, os, sys
for script in json.load(sys.stdin):
    os.environ.pop("SET", None)
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(Exception):
        exec(script, {"__name__": "__main__"})
    print(printed.getvalue().strip())
"""


class Writer:
    def __init__(self, seed, language):
        self.random, self.is_python, self.count = Random(seed), language == "python", 0
        self.statements = (PYTHON if self.is_python else BASH).strip().splitlines()
        self.tests = PYTHON_TESTS if self.is_python else BASH_TESTS.strip().splitlines()

    def filled(self, template, depth=0):
        choose, self.count = self.random, self.count + 1
        first, second = choose.sample("ABC", 2)
        small, other = choose.sample(range(1, 10), 2)
        words = {
            "X": first,
            "Y": second,
            "N": small,
            "M": other,
            "K": choose.choice(list(KEYS.values())),
            "I": self.count,
        }
        for name, word in words.items():
            template = template.replace(f"«{name}»", str(word))
        while "«T»" in template:
            template = template.replace("«T»", self.filled(choose.choice(self.tests)), 1)
        while "«BODY»" in template:
            lines = self.body(choose.randint(1, 2), depth + 1).splitlines()
            template = template.replace(
                "«BODY»", "\n".join(f"    {line}" if self.is_python else line for line in lines), 1
            )
        return template.replace("⏎", "\n")

    def body(self, length, depth=0):
        allowed = [statement for statement in self.statements if depth < 2 or "«BODY»" not in statement]
        return "\n".join(self.filled(self.random.choice(allowed), depth) for _ in range(length))

    def script(self):
        choose = self.random
        body = self.body(choose.randint(1, 5))
        if self.is_python:
            imports = f"{choose.choice(PYTHON_AT_THE_TOP)}\n" if choose.random() < 0.05 else ""
            return (
                f"{PYTHON_START}{imports}{body}\n{self.filled(choose.choice(PYTHON_LAUNCHES.strip().splitlines()))}\n"
            )
        flags = " ".join(f"--{key} ${name}" for key, name in zip(KEYS.values(), "ABC", strict=True))
        launch = choose.choice(BASH_LAUNCHES.strip().splitlines()).replace(
            "«FLAGS»", f"--model_name_or_path gpt2 {flags}"
        )
        return f"#!/bin/bash\nA=2; B=3; C=4\n{body}\n{self.filled(launch)}\n"


def real_values(scripts, language, folder):
    """For each script, what its trainer was given; None where it failed."""
    for name, text in FILES.items():
        (folder / name).write_text(text)
    (folder / "python").chmod(0o755)
    options = {
        "cwd": folder,
        "env": {"PATH": f"{folder}{os.pathsep}{os.defpath}"},
        "capture_output": True,
        "text": True,
    }
    if language == "python":
        run = subprocess.run([sys.executable, "-S", "-c", _RUN_EACH], input=json.dumps(scripts), check=True, **options)
        printed = run.stdout.splitlines()
    else:
        printed = [subprocess.run(["bash", "-c", script], input="", timeout=20, **options).stdout for script in scripts]
    rows = [text.split() for text in printed]
    is_run = [len(row) == len(KEYS) and all(word.isdecimal() and 0 < int(word) < 10**4 for word in row) for row in rows]
    return [dict(zip(KEYS, map(int, row), strict=True)) if ran else None for row, ran in zip(rows, is_run, strict=True)]
