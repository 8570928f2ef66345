"""roundel_site.py MODEL: a site that does the work of workload.py."""

import sys

import roundel
import workload

model = dict(workload.first_tensors(sys.argv[1]))
with roundel.join(model) as site:
    number = int(site.name.removeprefix("site-"))
    for rnd in site.rounds():
        workload.change(model.values(), number)
        rnd.submit(examples=number)
