"""Run as a module with a folder of labelled logs, prints the weights of the evidence method."""

import json
import sys

from recovery.attribution.evidence.logs.fitting import fit
from recovery.evaluation.cases import examples_of, load_cases

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Name one folder of labelled logs. The weights are printed as JSON.")
    print(json.dumps(fit(examples_of(load_cases(sys.argv[1]))), indent=2))
