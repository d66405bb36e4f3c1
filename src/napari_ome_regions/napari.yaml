name: napari-ome-regions
display_name: OME Regions
visibility: public
categories: [IO, Visualization, Measurement]
contributions:
  commands:
    - id: napari-ome-regions.get_reader
      title: Open an OME-Zarr or N5 container
      python_name: napari_ome_regions.viewer.plugin.reader:get_reader
    - id: napari-ome-regions.write_layers
      title: Save layers as OME-Zarr, in place
      python_name: napari_ome_regions.viewer.plugin.writer:write_layers
    - id: napari-ome-regions.demo_cell
      title: Open the synthetic demo cell
      python_name: napari_ome_regions.viewer.plugin.reader:demo_cell
    - id: napari-ome-regions.hela_2
      title: Open jrc_hela-2 from OpenOrganelle
      python_name: napari_ome_regions.viewer.plugin.reader:hela_2
    - id: napari-ome-regions.picker
      title: Browse a container
      python_name: napari_ome_regions.widgets.container.dock:ContainerDock
    - id: napari-ome-regions.region
      title: Cut a region
      python_name: napari_ome_regions.widgets.region.dock:RegionDock
    - id: napari-ome-regions.edit
      title: Correct labels
      python_name: napari_ome_regions.widgets.edit.dock:EditDock
    - id: napari-ome-regions.objects
      title: Measure objects, and see them
      python_name: napari_ome_regions.widgets.objects.dock:ObjectsDock
    - id: napari-ome-regions.views
      title: See other planes, mark places and save figures
      python_name: napari_ome_regions.widgets.views.dock:ViewsDock
  readers:
    - command: napari-ome-regions.get_reader
      accepts_directories: true
      filename_patterns:
        - "*.zarr"
        - "*.zarr/*"
        - "*.zarr[?|]*"
        - "*.zarr[23]"
        - "*.n5"
        - "*.n5/*"
        - "*.n5[?|]*"
        - "*.zarr.zip"
        - "*.zarr.zip[/?|]*"
        - "*.ozx"
        - "*.ozx[/?|]*"
        - "*.h5"
        - "*.h5/*"
        - "*.hdf5"
        - "*.hdf5/*"
        - "*.hdf"
        - "*.hdf/*"
        - "*.mrc"
        - "*.rec"
        - "*.st"
        - "*.edits"
        - "*.edits/edits.json"
        - "precomputed://*"
        - "*|neuroglancer-precomputed:*"
        - "*.precomputed"
        - "*/info"
        - "*zarr.json"
        - "*attributes.json"
        - "*.zattrs"
        - "*.zgroup"
        - "*.zarray"
        - "*.zmetadata"
        - "*.regions*.json"
        # Prefixes, but not files with an extension, which are other readers'.
        - "s3://*[!.][!.][!.][!.][!.]"
        - "s3://*/"
        - "*://openorganelle.janelia.org/datasets/*"
        - "*://janelia-cosem-datasets*"
        - "*://open.quiltdata.com/b/*"
        - "http*#!*"
  writers:
    - command: napari-ome-regions.write_layers
      display_name: OME-Zarr, in place
      layer_types: ["image*", "labels*"]
      filename_extensions: [".ome.zarr", ".zarr"]
  sample_data:
    - command: napari-ome-regions.demo_cell
      key: demo_cell
      display_name: Demo cell (synthetic)
    - command: napari-ome-regions.hela_2
      key: jrc_hela-2
      display_name: jrc_hela-2 (OpenOrganelle, online)
  widgets:
    - command: napari-ome-regions.picker
      display_name: Container
      tabify: true
    - command: napari-ome-regions.region
      display_name: Region
      tabify: true
    - command: napari-ome-regions.views
      display_name: Views
      tabify: true
    - command: napari-ome-regions.objects
      display_name: Objects
      tabify: true
    - command: napari-ome-regions.edit
      display_name: Edit
      tabify: true
  configurations:
    cache:
      title: Chunk cache
      properties:
        gigabytes:
          title: Memory in GB
          description: Memory for decoded chunks, shared by all layers. 0 is a quarter of this machine's memory, and at most 8 GB.
          type: number
          minimum: 0
          default: 0
        on_disk:
          title: Keep chunks from servers on disk
          description: So that a view comes back at once after a restart.
          type: boolean
          default: true
        disk_gigabytes:
          title: Disk space in GB
          description: 0 is 10 GB, and at most a quarter of the room that the disk has.
          type: number
          minimum: 0
          default: 0
        private:
          title: Also from sources that need a token or credentials
          description: They are not encrypted.
          type: boolean
          default: false
