"""
The engine's plain twin: a slow, obvious interpreter that runs one thread at a time.

A thread is a generator. It runs alone until it reaches a barrier, an atomic or a subgroup op, and
yields its *place*: the positions of the ops and the trips of the loops around it. The threads
waiting at the earliest place then go on, lowest first. At an op with a mask it yields a `Meeting`,
and goes on once the lanes named are at one like it. Memory is bytes; a scalar is its bits.
"""

from collections import defaultdict
from functools import cache, partial, reduce
from itertools import combinations, count, product
from math import prod
from typing import NamedTuple

from oracles import reference_scalars as scalars
from vyreir.dialect.literals import float_to_bits
from vyreir.dialect.types import type_of


class Trap(Exception):
    pass


class _Return(Exception):
    pass


class Deadlock(Exception):
    pass


class Meeting(NamedTuple):
    name: str
    kind: object
    mask: int


class Touch(NamedTuple):
    """One thread's access to one element."""

    op: object
    workgroup: int
    thread: int
    barriers: tuple
    """How many barriers the thread has passed that order its grid, workgroup and subgroup."""
    stored: bytes | None


class Reference:
    """Runs the launch. `outputs` then holds the bytes of each writable global buffer."""

    def __init__(self, kernel, launch, lanes=32):
        self.kernel, self.launch, self.lanes = kernel, launch, lanes
        self.memories = {}
        self.touches = defaultdict(list)
        self.out_of_range = set()
        self.facts = cache(_facts)
        self.listing = cache(
            lambda block: [(op, tuple(op.results), *_facts(op)) for op in block.ops]
        )
        self.elementwise = cache(scalars.elementwise)
        threads = product(range(prod(launch.grid)), range(kernel.threads))
        self._schedule([_Thread(self, *numbers) for numbers in threads])
        self.outputs = {
            binding.label.data: bytes(self.memory(binding, None)[1])
            for binding in kernel.bindings
            if binding.space.data == "global" and binding.access.data != "read_only"
        }

    def _schedule(self, threads):
        waiting = {}
        replies = dict.fromkeys(threads)
        while replies:
            for thread, reply in replies.items():
                try:
                    waiting[thread] = thread.steps.send(reply)
                except (StopIteration, _Return):
                    waiting.pop(thread, None)
            if replies := dict(self._meetings(waiting)):
                continue
            places = [place for place, _ in waiting.values() if not isinstance(place, Meeting)]
            if waiting and not places:
                raise Deadlock
            earliest = min(places, default=None)
            subgroups = defaultdict(dict)
            for thread, (place, offer) in waiting.items():
                if place == earliest:
                    subgroups[thread.subgroup][thread.lane] = offer
            replies = {t: subgroups[t.subgroup] for t in waiting if waiting[t][0] == earliest}

    def _meetings(self, waiting):
        """PTX's rule: every lane of the mask that has not ended is here with the same mask."""
        for thread, (place, _) in waiting.items():
            if isinstance(place, Meeting):
                named = {
                    other.lane: wait
                    for other, wait in waiting.items()
                    if other.subgroup == thread.subgroup and place.mask >> other.lane % 32 & 1
                }
                if all(theirs == place for theirs, _ in named.values()):
                    yield thread, {lane: offer for lane, (_, offer) in named.items()}

    def memory(self, binding, thread):
        name, space = binding.label.data, binding.space.data
        given = self.launch.buffers.get(name)
        key = (id(given) if binding.may_alias else name,)
        if space in ("shared", "private"):
            key += (thread.workgroup, thread.number if space == "private" else None)
        if key not in self.memories:
            size = binding.buffer.bytes if given is None else given.nbytes
            self.memories[key] = bytearray(given.tobytes() if binding.is_external else size)
        return key, self.memories[key]

    def races(self):
        """Every pair of accesses that race, by brute force."""
        for touches in self.touches.values():
            for a, b in combinations(touches, 2):
                directions = {a.op.direction, b.op.direction}
                if directions in ({"load"}, {"atomic"}) or a[1:3] == b[1:3]:
                    continue
                same_subgroup = a.thread // self.lanes == b.thread // self.lanes
                level = 0 if a.workgroup != b.workgroup else 2 if same_subgroup else 1
                if a.barriers[level] == b.barriers[level]:
                    yield a, b


def _facts(op):
    """An op's short name, operands, and the types of its first operand and of what it gives."""
    name, operands = op.name.removeprefix("vyre."), tuple(op.operands)
    if name in ("binding", "length"):
        return name, operands, None, None
    if name in ("load", "store", "atomic", "atomic_cas"):
        return name, operands, type_of(operands[1]), op.value_type
    first, result = (type_of(each[0]) if each else None for each in (operands, op.results))
    return name, operands, first, result


def _coordinate(number, size, axis):
    return number // prod(size[:axis]) % size[axis]


def _to_bytes(value, type):
    elements = value if type.width > 1 else [value]
    return b"".join(element.to_bytes(type.scalar.bytes, "little") for element in elements)


def _from_bytes(data, type):
    size = type.scalar.bytes
    elements = [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]
    return tuple(elements) if type.width > 1 else elements[0]


def _each(function, type, *values):
    return tuple(map(function, *values)) if type.width > 1 else function(*values)


class _Thread:
    def __init__(self, run, workgroup, number):
        self.run, self.workgroup, self.number = run, workgroup, number
        self.subgroup, self.lane = (workgroup, number // run.lanes), number % run.lanes
        self.values = {}
        self.barriers = (0, 0, 0)
        self.flushes = run.kernel.flush_subnormals is not None
        self.steps = self.block(run.kernel.block, (), ())

    def block(self, block, arguments, around):
        self.values.update(zip(block.args, arguments, strict=True))
        for position, (op, defined, name, operands, first, type) in enumerate(
            self.run.listing(block)
        ):
            args, place = [self.values[each] for each in operands], (*around, position)
            if name == "yield":
                return args
            if op.regions:
                results = yield from self.control(name, op, args, first, place)
            elif name in ("ballot", "shuffle", "subgroup_reduce"):
                if op.mask is not None:
                    place = Meeting(name, op.attributes.get("kind"), args[-1])
                offers = yield place, args[0]
                results = [self.among_lanes(name, op, args, type, offers)]
            else:
                if name in ("barrier", "atomic", "atomic_cas"):
                    yield place, None
                result = self.simple(name, op, args, first, type)
                results = [self.flushed(result, type)] if defined else []
            self.values.update(zip(defined, results, strict=True))
        return []

    def flushed(self, value, type):
        if not self.flushes or type is None:
            return value
        return _each(lambda bits: scalars.flush(bits, type.scalar.name), type, value)

    def control(self, name, op, args, first, place):
        if name == "if":
            branch = 0 if args[0] else 1
            return (yield from self.block(op.regions[branch].block, (), (*place, branch)))
        if name == "for":
            lower, upper = (scalars.decode(bound, first.name) for bound in args[:2])
            step, *carried = args[2:]
            for trip in count():
                counter = first.wrap(lower + trip * step) if op.wraps else lower + trip * step
                if counter >= upper:
                    return carried
                arguments = [scalars.encode(counter, first.name), *carried]
                carried = yield from self.block(op.body.block, arguments, (*place, trip))
        for trip in count():
            again, *args = yield from self.block(op.body.block, args, (*place, trip))
            if not again:
                return args

    def among_lanes(self, name, op, args, type, offers):
        if name == "ballot":
            return scalars.encode(sum(vote << lane for lane, vote in offers.items()), type.name)
        if name == "shuffle":
            return offers.get(scalars.decode(args[1], type_of(op.lane).name), 0)
        return reduce(
            lambda a, b: self.flushed(scalars.elementwise(op.kind.data, type.name, a, b), type),
            [offers[lane] for lane in sorted(offers)],
        )

    def simple(self, name, op, args, first, type):
        run = self.run
        match name:
            case "const" | "param":
                number = op.number if name == "const" else run.launch.args[op.label.data]
                if number != number:
                    return float_to_bits(number, type)
                return scalars.encode(number, type.name)
            case "local_id" | "workgroup_id" | "global_id" | "num_workgroups":
                axis, size, grid = op.dimension, run.kernel.workgroup_size, run.launch.grid
                local = _coordinate(self.number, size, axis)
                group = _coordinate(self.workgroup, grid, axis)
                ids = {"l": local, "w": group, "g": group * size[axis] + local, "n": grid[axis]}
                return ids[name[0]] % 2**32
            case "lane_id":
                return self.lane
            case "subgroup_size":
                return run.lanes
            case "cmp":
                return scalars.compare(op.predicate.data, first.name, *args)
            case "select":
                return args[1] if args[0] else args[2]
            case "cast":
                names = first.scalar.name, type.scalar.name
                return _each(lambda bits: scalars.cast(bits, *names), type, *args)
            case "bitcast":
                return _from_bytes(_to_bytes(args[0], first), type)
            case "extract":
                return args[0][op.position.value.data]
            case "pack":
                return tuple(args)
            case "binding":
                return op
            case "length":
                return len(run.memory(args[0], self)[1]) // args[0].buffer.element.bytes
            case "load" | "store" | "atomic" | "atomic_cas":
                index, extents = 0, op.operands[0].type.get_shape() or (1,)
                for extent, bits, value in zip(extents, args[1:], op.operands[1:], strict=False):
                    index = index * extent + scalars.decode(bits, str(value.type))
                return self.access(name, op, args[0], index, args[1 + len(extents) :])
            case "barrier":
                widest = ("grid", "workgroup", "subgroup").index(op.reach)
                self.barriers = tuple(n + (at >= widest) for at, n in enumerate(self.barriers))
                return None
            case "fence":
                return None
            case "return":
                raise _Return
            case "trap":
                raise Trap(op.message.data)
        return _each(partial(run.elementwise, name, first.scalar.name), type, *args)

    def is_sum_that_flushes(self, op, type):
        is_global_sum = (op.kind.data, type.name, op.binding.space.data) == ("add", "f32", "global")
        return is_global_sum and self.run.kernel.may_fuse is not None

    def access(self, name, op, binding, index, values):
        type, size = self.run.facts(op)[3], binding.buffer.element.bytes
        key, memory = self.run.memory(binding, self)
        starts = range(index * size, index * size + type.bytes, size)
        inside = [0 <= start < len(memory) for start in starts]
        if not all(inside):
            self.run.out_of_range.add(op)
        found = (
            memory[at : at + size] if ok else bytes(size)
            for at, ok in zip(starts, inside, strict=True)
        )
        old = self.flushed(_from_bytes(b"".join(found), type), type)
        new = values[-1] if values else None
        if name == "atomic_cas" and old != values[0]:
            new = old
        elif name == "atomic" and op.kind.data == "inc":
            new = 0 if old >= new else old + 1
        elif name == "atomic" and op.kind.data == "dec":
            new = new if old == 0 or old > new else old - 1
        elif name == "atomic" and self.is_sum_that_flushes(op, type):
            total = scalars.elementwise(
                "add", "f32", *(scalars.flush(x, "f32") for x in (old, new))
            )
            new = scalars.flush(total, "f32")
        elif name == "atomic" and op.kind.data != "exchange":
            new = self.flushed(scalars.elementwise(op.kind.data, type.name, old, new), type)
        for start, ok in zip(starts, inside, strict=True):
            if ok:
                offset = start - starts[0]
                data = None if new is None else _to_bytes(new, type)[offset : offset + size]
                if data is not None:
                    memory[start : start + size] = data
                touch = Touch(op, self.workgroup, self.number, self.barriers, data)
                self.run.touches[key, start].append(touch)
        return old
