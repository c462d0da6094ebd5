from upscale_cli.cli.app import main

main()
