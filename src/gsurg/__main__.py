from gsurg.cli import main

main()
