from raybeam.cli import main

main()
