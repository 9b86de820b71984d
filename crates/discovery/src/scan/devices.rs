//! The sources that list devices: `pci`, `usb`, `network` and `storage`.

use super::files::Files;
use super::found::{Attributes, Found};
use crate::config::sources::{Devices, PCI_FIELDS};

const PCI: &str = "/sys/bus/pci/devices";
const USB: &str = "/sys/bus/usb/devices";
const NETWORK: &str = "/sys/class/net";

pub fn pci(files: &Files, settings: &Devices, found: &mut Found) {
    let Some(addresses) = files.list(PCI) else { return };
    let each =
        addresses.iter().filter_map(|address| pci_device(files, &format!("{PCI}/{address}")));
    let devices = Vec::from_iter(each);
    for device in &devices {
        let is_whole = settings.fields.iter().all(|field| device.contains_key(*field));
        if let Some(name) = label_name(device, settings).filter(|_| is_whole) {
            found.label_if(format_args!("{name}.present"), true);
            found.label_if(
                format_args!("{name}.sriov.capable"),
                device.contains_key("sriov_totalvfs"),
            );
        }
    }
    found.instances("device", devices);
}

fn pci_device(files: &Files, folder: &str) -> Option<Attributes> {
    let wanted = ["modalias", "sriov_totalvfs", "iommu_group/type", "iommu/intel-iommu/version"];
    let mut device = files.values(folder, &wanted);
    // One read in place of five. In a copy, someone may have edited those and not this.
    let alias = device.remove("modalias").filter(|_| !files.is_copy());
    let identity = alias.and_then(|alias| identity_in_alias(&alias));
    device.extend(identity.or_else(|| identity_in_files(files.values(folder, &PCI_FIELDS)))?);
    Some(device)
}

/// Reads `pci:v000010DEd00002330sv000010DEsd000016C1bc03sc02i00`.
fn identity_in_alias(alias: &str) -> Option<Attributes> {
    let mut rest = alias.strip_prefix("pci:")?;
    let mut next = |tag: &str, length: usize| {
        let (digits, after) = rest.strip_prefix(tag)?.split_at_checked(length)?;
        rest = after;
        is_hex(digits).then(|| digits.to_lowercase())
    };
    let ids = [next("v0000", 4)?, next("d0000", 4)?, next("sv0000", 4)?, next("sd0000", 4)?];
    let class = next("bc", 2)? + &next("sc", 2)?;
    Some(PCI_FIELDS.map(String::from).into_iter().zip([class].into_iter().chain(ids)).collect())
}

/// Leaves out a device that lacks one of the files, and a value that is garbled.
fn identity_in_files(values: Attributes) -> Option<Attributes> {
    let field = |(name, text): (String, String)| {
        let digits = text.strip_prefix("0x").unwrap_or(&text);
        // This cuts the programming interface off a class.
        is_hex(digits).then(|| (name, digits.chars().take(4).collect()))
    };
    (values.len() == PCI_FIELDS.len()).then(|| values.into_iter().filter_map(field).collect())
}

fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

pub fn usb(files: &Files, settings: &Devices, found: &mut Found) {
    let names = files.list(USB).unwrap_or_default();
    let each = names.iter().flat_map(|name| usb_functions(files, &format!("{USB}/{name}")));
    let devices = Vec::from_iter(each);
    for name in devices.iter().filter_map(|device| label_name(device, settings)) {
        found.label_if(format_args!("{name}.present"), true);
    }
    found.instances("device", devices);
}

/// The device itself or, if it leaves its class to its interfaces, one copy for each of them.
fn usb_functions(files: &Files, folder: &str) -> Vec<Attributes> {
    let read = |file: &str| files.value(&format!("{folder}/{file}"));
    let Some(product) = read("idProduct") else { return Vec::new() };
    let others = [("class", "bDeviceClass"), ("vendor", "idVendor"), ("serial", "serial")];
    let others = others.into_iter().filter_map(|(field, file)| Some((field.into(), read(file)?)));
    let mut device = Attributes::from_iter(others.chain([("device".into(), product)]));
    device.retain(|_, value| !value.is_empty());
    if device.get("class").is_none_or(|class| class != "00") {
        return vec![device];
    }
    let entries = files.list(folder).into_iter().flatten();
    let classes = entries.filter_map(|entry| read(&format!("{entry}/bInterfaceClass")));
    classes
        .map(|class| device.clone().into_iter().chain([("class".into(), class)]).collect())
        .collect()
}

fn label_name(device: &Attributes, settings: &Devices) -> Option<String> {
    let field = |name: &&str| device.get(*name).map_or("", String::as_str);
    let name = || Vec::from_iter(settings.fields.iter().map(field)).join("_");
    settings.is_labelled(field(&"class")).then(name)
}

pub fn network(files: &Files, found: &mut Found) {
    let Some(interfaces) = named(files, NETWORK, &["operstate", "speed", "mtu"]) else { return };
    let (mut physical, mut virtual_ones) = (Vec::new(), Vec::new());
    for mut interface in interfaces.into_iter().filter(|it| it["name"] != "bonding_masters") {
        let device = format!("{NETWORK}/{}/device", interface["name"]);
        if files.exists(&device) {
            interface.extend(files.values(&device, &["sriov_numvfs", "sriov_totalvfs"]));
            physical.push(interface);
        } else {
            virtual_ones.push(interface);
        }
    }
    for (label, count) in [("capable", "sriov_totalvfs"), ("configured", "sriov_numvfs")] {
        let mut counts = physical.iter().filter_map(|it| it.get(count)?.parse::<u64>().ok());
        found.label_if(format_args!("sriov.{label}"), counts.any(|count| count > 0));
    }
    found.instances("device", physical);
    found.instances("virtual", virtual_ones);
}

pub fn storage(files: &Files, found: &mut Found) {
    let wanted = ["queue/dax", "queue/rotational", "queue/nr_zones", "queue/zoned"];
    let Some(disks) = named(files, "/sys/block", &wanted) else { return };
    let is_solid = |disk: &Attributes| disk.get("rotational").is_some_and(|it| it == "0");
    found.label_if("nonrotationaldisk", disks.iter().any(is_solid));
    found.instances("block", disks);
}

/// Each entry of a folder with its `name`, and the `wanted` files under their last names.
pub fn named(files: &Files, folder: &str, wanted: &[&str]) -> Option<Vec<Attributes>> {
    let device = |name: String| {
        let values = files.values(&format!("{folder}/{name}"), wanted).into_iter();
        let values = values.filter_map(|(path, it)| Some((path.rsplit('/').next()?.into(), it)));
        values.chain([("name".into(), name)]).collect()
    };
    Some(files.list(folder)?.into_iter().map(device).collect())
}
