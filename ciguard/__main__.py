from ciguard.cli import main

main()
