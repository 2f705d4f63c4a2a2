from stream_canopy.cli import main

if __name__ == "__main__":
    main(prog_name="stream-canopy")
