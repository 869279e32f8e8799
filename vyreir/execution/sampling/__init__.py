"""
Choosing the workgroups and loop trips that stand for a launch too long to follow.

A `survey` looks at many of them, `strata` picks some within a `budget`, and `skipping` enters a
loop at any trip by its `inductions`. A `break` or a `return` that those decide is found by
bisection. What a workgroup touches includes the skipped trips, over which an index is taken to move
steadily. A sample has these limits:

- In a grid or a loop larger than the survey, the total of an access that few members make, such as
  those on a diagonal, is rough.
- A carried value that is no induction, such as the index of a ring buffer, goes straight from one
  sampled trip to the next. If it ends a `vyre.loop`, at most about 1,000 trips are counted.
- Thousands of accesses, or a nest of five long loops, leave too few samples to hold every edge.
"""
