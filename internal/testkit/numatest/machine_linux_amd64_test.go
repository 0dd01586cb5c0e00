package numatest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	guestVar = "HUDDLE_TEST_GUEST" // the kernel passes it to init
	passed   = "numatest: the guest's tests passed"
)

func TestMain(m *testing.M) {
	if os.Getpid() == 1 && os.Getenv(guestVar) != "" {
		beInit()
	}
	os.Exit(m.Run())
}

// beInit runs the tests in a copy of this program, and turns the machine off.
func beInit() {
	var err error
	for dir, kind := range map[string]string{"/proc": "proc", "/sys": "sysfs", "/dev": "devtmpfs", "/tmp": "tmpfs"} {
		err = errors.Join(err, os.MkdirAll(dir, 0o755), unix.Mount(kind, dir, kind, 0, ""))
	}
	tests := exec.Command("/init", "-test.v", "-test.run=^TestGuest")
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	if err = errors.Join(err, tests.Run()); err != nil {
		fmt.Println(err)
	} else {
		fmt.Println(passed)
	}
	_ = unix.IoctlSetInt(1, unix.TCSBRK, 1) // It waits until the console has sent all that.
	panic(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}

func TestOnTwoNodes(t *testing.T) {
	kernel := os.Getenv("HUDDLE_TEST_KERNEL")
	if kernel == "" {
		t.Skip("set HUDDLE_TEST_KERNEL to a kernel for the emulated machine")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	dir := t.TempDir()
	program, err := os.Executable()
	if err = errors.Join(err, os.Symlink(program, filepath.Join(dir, "init"))); err != nil {
		t.Fatal(err)
	}
	pack := exec.CommandContext(ctx, "cpio", "--create", "--dereference", "--format=newc", "--file=initrd")
	pack.Dir, pack.Stdin = dir, strings.NewReader("init\n")
	if out, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("cpio: %v\n%s", err, out)
	}
	out, err := exec.CommandContext(ctx, "qemu-system-x86_64", append(strings.Fields(`
		-accel tcg,thread=multi -cpu max -smp 8,sockets=2,cores=4 -m 1G
		-object memory-backend-ram,id=m0,size=512M -numa node,memdev=m0,cpus=0-3
		-object memory-backend-ram,id=m1,size=512M -numa node,memdev=m1,cpus=4-7
		-nodefaults -nic none -display none -serial stdio -no-reboot`),
		"-kernel", kernel, "-initrd", filepath.Join(dir, "initrd"),
		// With its balancing on, the kernel would in time mend a bad placement.
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off numa_balancing=disable "+guestVar+"=1")...).CombinedOutput()
	if t.Logf("%s", out); err != nil || !strings.Contains(string(out), passed) {
		t.Fatalf("the guest's tests did not pass; qemu's error is %v", err)
	}
}
