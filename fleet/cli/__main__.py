"""`python -m fleet.cli`: how a timer runs fleet, from a checkout or an installation alike."""

from fleet.cli.program import main

main()
