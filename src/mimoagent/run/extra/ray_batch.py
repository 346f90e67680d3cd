from mimoagent.cli import main

if __name__ == "__main__":
    main(ray_address="auto", workers=4, log_interval=30)
