from llamake.cli.main import main

main(prog_name="llamake")
