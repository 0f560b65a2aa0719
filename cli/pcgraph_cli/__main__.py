from pcgraph_cli.app import main

main()
