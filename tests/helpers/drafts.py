"""A kernel's text as it is being made up, and the awkward pieces that every flavour draws on."""

from math import prod

from oracles.reference_scalars import FRACTION_BITS, WIDTH, decode, encode, infinity, quiet_nan

INTEGERS = [name for name in WIDTH if name[0] in "us"]
FLOATS = list(FRACTION_BITS)


def edge_values(type):
    """As bits."""
    if type == "i1":
        return [0, 1]
    width = WIDTH[type]
    top = 1 << width - 1
    if type in INTEGERS:
        numbers = [0, 1, 2, 3, 7, -1, -2, -7, width - 1, width, width + 1, top - 1, top, top + 1]
        return [encode(n, type) for n in (*numbers, 0x5A3C96E1D2B4870F, 2**60 + 2**52 + 1)]
    places = FRACTION_BITS[type]
    numbers = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 255.5, 2**places + 1, 2**31, 2**63]
    sizes = [*(encode(n, type) for n in numbers), encode(0.5, type) - 1, encode(1, type) + 1]
    sizes += [1, (1 << places) - 1, 1 << places, infinity(type) - 1, infinity(type)]
    return [*sizes, *(size | top for size in sizes), quiet_nan(type)]


def vector(type, width):
    return type if width == 1 else f"vector<{width}x{type}>"


class Draft:
    """
    `random` is a `random.Random`. Each thread folds what it `observe`s into a hash, which goes
    through every region and is stored last, so a wrong value anywhere shows in the output.
    """

    def __init__(self, random, size, grid, attributes=""):
        self.random, self.size, self.grid, self.threads = random, size, grid, prod(size)
        self.head = f"vyre.kernel @made_up workgroup {list(size)} grid {list(grid)}{attributes} {{"
        self.declarations, self.lines, self.depth, self.count = [], [], 1, 0
        self.avoided = ()
        """What `pick` takes only if it has no other choice."""
        self.total = self.threads * prod(grid)
        self.volatile = self.opaque = 0
        """The percentages of accesses that are volatile, and that an opaque op stands beside."""
        self.x, self.y = self.op("local_id x"), self.op("local_id y")
        self.local = self.affine(self.y, size[0], self.x) if size[1] > 1 else self.x
        self.id = self.op("global_id x")
        if size[1] > 1 or grid[1] > 1:
            row = self.apply("mul", self.op("workgroup_id y"), self.op("num_workgroups x"))
            group = self.apply("add", row, self.op("workgroup_id x"))
            self.id = self.affine(group, self.threads, self.local)
        self.hash = self.const(17)
        self.counters = []
        self.out = self.binding("out", "global write_only", self.pick("?", self.total), "ui32")
        self.picks = self.binding("picks", "global read_only", 64, "ui32")
        self.declarations.append(
            f'%n = vyre.param "n" default {max(self.total - self.pick(0, 3), 1)} : ui32'
        )

    def text(self):
        self.store(self.hash, self.out, self.id, "ui32")
        body = [f"  {line}" for line in self.declarations] + self.lines
        return "\n".join([self.head, *body, "}", ""])

    def pick(self, *choices):
        return self.random.choice([c for c in choices if c not in self.avoided] or choices)

    def chance(self, percent):
        return self.random.randrange(100) >= 100 - percent

    # Ops. Where a value is wanted, an int stands for a ui32 constant.

    def line(self, text):
        self.lines.append("  " * self.depth + text)

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def op(self, text):
        name = self.name()
        self.line(f"{name} = vyre.{text}")
        return name

    def binding(self, name, kind, length, type):
        slot = len(self.declarations)
        name += str(slot) * any(f'"{name}"' in each for each in self.declarations)
        self.declarations.append(
            f'%{name} = vyre.binding "{name}" slot {slot} {kind} : memref<{length}x{type}>'
        )
        return f"%{name}"

    def const(self, number, type="ui32"):
        return self.bits(encode(number, type), type)

    def bits(self, bits, type):
        return self.op(f"const {hex(bits) if type in FLOATS else decode(bits, type)} : {type}")

    def value(self, value, type="ui32"):
        return value if isinstance(value, str) else self.const(value, type)

    def apply(self, kind, *args, type="ui32"):
        operands = ", ".join([self.value(arg, type) for arg in args])
        return self.op(f"{kind} {operands} : {type}")

    def affine(self, value, factor, offset):
        return self.apply("add", self.apply("mul", value, factor), offset)

    def cast(self, value, source, type):
        return value if source == type else self.op(f"cast {value} : {source} to {type}")

    def load(self, buffer, index, type):
        value = self.op(f"load {self._place(buffer, index)} : {type}")
        if self.opaque and self.chance(self.opaque):
            taken = self.pick(value, value, f"{value}, {buffer}")
            marks = self.pick("", "", "{has_effects} ")
            made_up = self.op(f'opaque "unknown"({taken}) {marks}: {type}')
            return self.pick(made_up, made_up, value)
        return value

    def store(self, value, buffer, index, type):
        self.line(f"vyre.store {value}, {self._place(buffer, index)} : {type}")

    def _place(self, buffer, index):
        is_volatile = self.volatile and self.chance(self.volatile)
        return f"{buffer}[{self.value(index)}]{' {volatile}' * is_volatile}"

    def barrier(self):
        self.line("vyre.barrier")

    def observe(self, value, type, width=1):
        for position in range(width):
            bits = value
            if width > 1:
                bits = self.op(f"extract {value}[{position}] : {vector(type, width)}")
            plain = f"ui{WIDTH[type]}" if type in FLOATS else type
            if type in FLOATS:
                # A NaN's payload is nobody's promise.
                is_nan = self.apply("is_nan", bits, type=type)
                bits = self.apply("select", is_nan, 7, bits, type=type)
                bits = self.op(f"bitcast {bits} : {type} to {plain}")
            if WIDTH[type] == 64:
                bits = self.apply("xor", bits, self.apply("shr", bits, 29, type=plain), type=plain)
            self.hash = self.affine(self.hash, 31, self.cast(bits, plain, "ui32"))

    def data(self, type, width=1):
        """Something to store, that differs by thread and is never 0."""
        seeds = [self.affine(self.id, 7, self.apply("add", self.hash, k)) for k in range(width)]
        seeds = [self.apply("add", self.apply("rem", seed, 251), 1) for seed in seeds]
        elements = [self.cast(seed, "ui32", type) for seed in seeds]
        return self.apply("pack", *elements, type=vector(type, width)) if width > 1 else elements[0]

    # Regions. A body is a function that writes its ops.

    def _region(self, head, body, yielded=lambda: ""):
        self.line(head)
        self.depth += 1
        body()
        extra = yielded()
        self.line(
            f"vyre.yield {extra[0]}, {self.hash}, {extra[1]} : i1, ui32, ui32"
            if extra
            else f"vyre.yield {self.hash} : ui32"
        )
        self.depth -= 1

    def branch(self, condition, then, otherwise=lambda: None):
        before, result = self.hash, self.name()
        self._region(f"{result} = vyre.if {condition} -> (ui32) {{", then)
        self.hash = before
        self._region("} else {", otherwise)
        self.line("}")
        self.hash = result

    def repeat(self, lower, upper, body, step=1):
        """`body` gets the counter."""
        bounds = "{} to {} step {}".format(*[self.value(each) for each in (lower, upper, step)])
        result, counter, before, self.hash = self.name(), self.name(), self.hash, self.name()
        self.counters.append(counter)
        carried = f"iter_args({self.hash} = {before}) -> (ui32)"
        self._region(
            f"{result} = vyre.for {counter} = {bounds} {carried} {{", lambda: body(counter)
        )
        self.line("}")
        self.counters.pop()
        self.hash = result

    def do_while(self, trips, body):
        zero, trips = self.const(0), self.value(trips)
        result, counter, before, self.hash = self.name(), self.name(), self.hash, self.name()

        def next_trip():
            following = self.apply("add", counter, 1)
            return self.apply("cmp lt,", following, trips), following

        self.counters.append(counter)
        carried = f"iter_args({self.hash} = {before}, {counter} = {zero}) -> (ui32, ui32)"
        head = f"{result}, {self.name()} = vyre.loop {carried} {{"
        self._region(head, lambda: body(counter), next_trip)
        self.line("}")
        self.counters.pop()
        self.hash = result

    def condition(self):
        return self.pick(
            lambda: self.apply("cmp lt,", self.id, "%n"),
            lambda: self.apply("cmp lt,", self.local, self.pick(self.threads - 1, 17, 24)),
            lambda: self.apply("cmp ne,", self.apply("rem", self.local, self.pick(3, 8)), 0),
            lambda: self.apply("cmp gt,", self.loaded(), 1),
        )()

    def leave_early(self):
        self.line(f"vyre.if {self.apply('not', self.condition(), type='i1')} {{")
        self.depth += 1
        self.store(self.hash, self.out, self.id, "ui32")
        self.line("vyre.return")
        self.depth -= 1
        self.line("}")

    def nested(self, body):
        """Write `body` here, or inside regions that threads may run unequally often."""

        def inner(counter=None):
            if self.chance(10):
                self.leave_early()
            self.nested(body)

        if self.depth > 2 or not self.chance(45):
            body()
            return
        trips = self.pick(2, 3, 0) or self.apply("rem", self.local, 3)
        self.pick(
            lambda: self.branch(self.condition(), inner),
            lambda: self.branch(self.condition(), inner, body),
            lambda: self.repeat(0, trips, inner),
            lambda: self.do_while(trips, inner),
        )()

    # Indices

    def loaded(self):
        return self.load(self.picks, self.apply("and", self.local, 63), "ui32")

    def disguised(self, index):
        """The same index if it is under 2^15, reached by wrapping or in another type."""
        if self.chance(15):
            far = self.pick(1, 32, 2**31, 2**32 - 64)
            index = self.apply("sub", self.apply("add", index, far), far)
        if self.chance(20):
            index = self.cast(index, "ui32", self.pick("si32", "ui64", "si64", "ui16", "si16"))
        return index

    def awkward(self, index, buffer, span=1):
        """An index to read at: near `index`, but perhaps past its row or outside the buffer."""
        for _ in range(self.pick(0, 1, 1, 2)):
            index = self.pick(
                lambda i: self.apply("add", i, self.pick(1, 8, 31, 33, 40, 1000) * span),
                lambda i: self.apply("sub", i, self.pick(1, 5, 32, 70) * span),
                lambda i: self.apply("xor", i, self.pick(1, 5, 32) * span),
                lambda i: self.apply("and", i, self.pick(127, 1023)),
                lambda i: self.apply("rem", i, self.pick(33, 100, 1024) * span),
                lambda i: self.affine(self.loaded(), span, i),
                lambda i: self.affine(self.pick("%n", *self.counters), span, i),
                lambda i: self.apply("select", self.condition(), i, self.pick(0, 2**32 - 16)),
                lambda i: self.apply("sub", self._last(buffer, span), i),
            )(index)
        if self.chance(10):
            return self.cast(index, "ui32", self.pick("ui8", "si8"))
        if self.chance(5):
            # Cut to 32 bits, this would be in range.
            wide = self.cast(index, "ui32", "si64")
            return self.apply("add", wide, self.pick(2**32, -(2**32)), type="si64")
        return self.disguised(index)

    def _last(self, buffer, span):
        return self.apply("and", self.apply("sub", self.op(f"length {buffer}"), 1), -span)
